#include "jit/graphs.h"

#include "jit/hints.h"

bool pfx_add_clang_counters(PfxSession *session, LLVMModuleRef module, GError **error) {
    return pfx_run_passes(session, module, "pgo-instr-gen", NULL, error);
}

PfxMarker pfx_marker_of(LLVMValueRef instruction) {
    if (!pfx_ir_calls(instruction, "llvm.instrprof."))
        return PFX_NO_MARKER;
    if (pfx_ir_calls(instruction, "llvm.instrprof.increment.step"))
        return PFX_SELECT_MARKER;
    if (pfx_ir_calls(instruction, "llvm.instrprof.increment"))
        return PFX_BLOCK_MARKER;
    return pfx_ir_calls(instruction, "llvm.instrprof.value") ? PFX_VALUE_MARKER : PFX_NO_MARKER;
}

uint64_t pfx_marker_argument(LLVMValueRef marker, unsigned index) {
    return LLVMConstIntGetZExtValue(LLVMGetOperand(marker, index));
}

static LLVMBasicBlockRef only_successor(LLVMBasicBlockRef block) {
    LLVMValueRef end = LLVMGetBasicBlockTerminator(block);

    return LLVMIsABranchInst(end) && !LLVMIsConditional(end) ? LLVMGetSuccessor(end, 0) : NULL;
}

static bool is_empty(LLVMBasicBlockRef block) {
    PFX_EACH_INSTRUCTION(at, block)
        if (!LLVMIsAPHINode(at) && !LLVMIsATerminatorInst(at) &&
            !pfx_ir_calls(at, "llvm.lifetime.") && pfx_marker_of(at) == PFX_NO_MARKER)
            return false;
    return true;
}

static bool only_returns(LLVMBasicBlockRef block, int steps) {
    if (!block || steps == 0 || !is_empty(block))
        return false;
    return LLVMIsAReturnInst(LLVMGetBasicBlockTerminator(block)) ||
           only_returns(only_successor(block), steps - 1);
}

static bool is_reached_from_call(LLVMBasicBlockRef block, int steps) {
    PFX_EACH_USE(use, LLVMBasicBlockAsValue(block)) {
        LLVMValueRef user = LLVMGetUser(use);
        LLVMBasicBlockRef before = LLVMIsABranchInst(user) ? LLVMGetInstructionParent(user) : NULL;

        if (!before || only_successor(before) != block)
            continue;
        PFX_EACH_INSTRUCTION(at, before)
            if (LLVMIsACallInst(at) && !pfx_ir_calls(at, "llvm."))
                return true;
        if (steps > 1 && is_empty(before) && is_reached_from_call(before, steps - 1))
            return true;
    }
    return false;
}

/* A counter here would turn a tail call into a call, and deep recursion into a crash. */
static bool follows_tail_call(LLVMBasicBlockRef block) {
    enum { MAX_EMPTY_BLOCKS = 8 };

    return only_returns(block, MAX_EMPTY_BLOCKS) && is_reached_from_call(block, MAX_EMPTY_BLOCKS);
}

static PfxOperation operation_of(LLVMValueRef instruction) {
    switch (LLVMGetInstructionOpcode(instruction)) {
    case LLVMPHI:
        return PFX_OP_PHI;
    case LLVMLoad:
        return PFX_OP_LOAD;
    case LLVMStore:
        return PFX_OP_STORE;
    case LLVMGetElementPtr:
        return PFX_OP_ADDRESS;
    case LLVMCall:
    case LLVMInvoke:
        if (pfx_ir_calls(instruction, "llvm.") && !pfx_ir_calls(instruction, "llvm.mem"))
            return PFX_OP_INTRINSIC;
        return LLVMIsAFunction(LLVMGetCalledValue(instruction)) ? PFX_OP_CALL
                                                                : PFX_OP_INDIRECT_CALL;
    case LLVMFAdd:
    case LLVMFSub:
    case LLVMFMul:
    case LLVMFDiv:
    case LLVMFCmp:
        return PFX_OP_FLOAT;
    case LLVMMul:
    case LLVMUDiv:
    case LLVMSDiv:
    case LLVMURem:
    case LLVMSRem:
        return PFX_OP_MULTIPLY_OR_DIVIDE;
    case LLVMUnreachable:
        return PFX_OP_UNREACHABLE;
    case LLVMAdd:
    case LLVMSub:
        return PFX_OP_ADD;
    case LLVMAnd:
    case LLVMOr:
    case LLVMXor:
    case LLVMShl:
    case LLVMLShr:
    case LLVMAShr:
        return PFX_OP_LOGIC;
    case LLVMSelect:
        return PFX_OP_SELECT;
    default:
        return LLVMIsACastInst(instruction) ? PFX_OP_CAST : PFX_OP_ANY;
    }
}

static void add_counter(PfxGraph *graph, uint32_t block, LLVMValueRef marker, bool is_select) {
    if (!graph->name) {
        size_t length;
        const char *name = LLVMGetAsString(LLVMGetInitializer(LLVMGetOperand(marker, 0)), &length);

        graph->name = g_strndup(name, length);
        graph->hash = pfx_marker_argument(marker, 1);
        g_array_set_size(graph->counters, pfx_marker_argument(marker, 2));
    }
    uint64_t index = pfx_marker_argument(marker, 3);
    PfxCounter counter = { block, is_select ? (int32_t)graph->select_count++ : -1 };
    if (index < graph->counters->len)
        g_array_index(graph->counters, PfxCounter, index) = counter;
}

static void add_instruction(PfxGraph *graph, uint32_t block, LLVMValueRef instruction) {
    PfxMarker marker = pfx_marker_of(instruction);

    if (marker == PFX_VALUE_MARKER) {
        PfxSiteKind kind = pfx_marker_argument(instruction, 3);

        g_array_append_val(graph->sites, kind);
    } else if (marker != PFX_NO_MARKER) {
        add_counter(graph, block, instruction, marker == PFX_SELECT_MARKER);
    } else if (!pfx_ir_calls(instruction, "llvm.lifetime.")) {
        PfxOperation operation = operation_of(instruction);

        graph->instruction_count++;
        graph->blocks[block].operations[PFX_OP_ANY]++;
        if (operation != PFX_OP_ANY)
            graph->blocks[block].operations[operation]++;
    }
}

PfxGraph *pfx_graph_of(LLVMValueRef function) {
    uint32_t count = LLVMCountBasicBlocks(function), number = 0;
    PfxGraph *graph = pfx_graph_new(count);
    g_autofree LLVMBasicBlockRef *blocks = g_new(LLVMBasicBlockRef, count);
    g_autofree PfxBlockEstimate *estimates = g_new(PfxBlockEstimate, count);
    g_autofree uint32_t *last_source =
        g_new0(uint32_t, count); /* 1 + block; a switch repeats edges. */
    g_autoptr(GHashTable) number_of = g_hash_table_new(NULL, NULL);

    graph->is_address_taken = pfx_llvm_is_address_taken(function);
    LLVMGetBasicBlocks(function, blocks);
    pfx_llvm_estimate_blocks(function, estimates);
    for (uint32_t i = 0; i < count; i++)
        g_hash_table_insert(number_of, blocks[i], GUINT_TO_POINTER(i));

    for (; number < count; number++) {
        LLVMValueRef terminator = LLVMGetBasicBlockTerminator(blocks[number]);

        graph->blocks[number].static_frequency = (float)estimates[number].frequency;
        graph->blocks[number].loop_depth = estimates[number].loop_depth;
        graph->blocks[number].is_loop_header = estimates[number].is_loop_header;
        graph->blocks[number].is_uncounted = follows_tail_call(blocks[number]);
        graph->blocks[number].hints |= pfx_block_hints(blocks[number]);
        PFX_EACH_INSTRUCTION(instruction, blocks[number])
            add_instruction(graph, number, instruction);
        for (unsigned i = 0; i < LLVMGetNumSuccessors(terminator); i++) {
            LLVMBasicBlockRef successor = LLVMGetSuccessor(terminator, i);
            PfxEdge edge = { number, GPOINTER_TO_UINT(g_hash_table_lookup(number_of, successor)) };

            graph->blocks[edge.to].hints |= pfx_successor_hints(terminator, i);
            if (last_source[edge.to] != number + 1)
                g_array_append_val(graph->edges, edge);
            last_source[edge.to] = number + 1;
        }
    }
    return graph;
}
