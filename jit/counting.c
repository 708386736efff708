#include "jit/counting.h"

#include "jit/graphs.h"
#include "jit/record_value.h"
#include "proto/layout.h"

PFX_EMBED(value_recorder, PFX_EMBEDDED);

typedef struct {
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMTypeRef i8, i64;
    Pfx__CountedFunction *counted;
} Counting;

static LLVMValueRef near_global(const Counting *counting, const char *name) {
    LLVMValueRef global = LLVMGetNamedGlobal(counting->module, name);

    if (!global) {
        global = LLVMAddGlobal(counting->module, LLVMArrayType2(counting->i8, 0), name);
        LLVMSetVisibility(global, LLVMHiddenVisibility);
    }
    return global;
}

/* Volatile keeps each update where it is, as one write that the quiet twin can leave out. */
static void add_to_counter(const Counting *counting, uint32_t index, LLVMValueRef step) {
    uint64_t offset = offsetof(PfxCounters, counts) +
                      (counting->counted->first_counter + index) * sizeof(uint64_t);
    LLVMValueRef counter =
        LLVMConstGEP2(counting->i8, near_global(counting, PFX_COUNTERS_SYMBOL),
                      &(LLVMValueRef){ LLVMConstInt(counting->i64, offset, false) }, 1);
    LLVMValueRef count = LLVMBuildLoad2(counting->builder, counting->i64, counter, "");

    LLVMSetVolatile(count, true);
    LLVMSetVolatile(LLVMBuildStore(counting->builder,
                                   LLVMBuildAdd(counting->builder, count, step, ""), counter),
                    true);
}

static void record_value(const Counting *counting, LLVMValueRef marker) {
    bool is_call = pfx_marker_argument(marker, 3) == PFX_SITE_CALL;
    uint32_t site = counting->counted->first_site + counting->counted->n_site_is_call;
    const char *name = is_call ? "profix_note_call" : "profix_note_size";
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(LLVMGetTypeContext(counting->i64)),
                                        (LLVMTypeRef[]){ counting->i64, counting->i64 }, 2, false);
    LLVMValueRef recorder = LLVMGetNamedFunction(counting->module, name);

    if (site >= PFX_MAX_VALUE_SITES)
        return;
    if (!recorder)
        recorder = LLVMAddFunction(counting->module, name, type);
    LLVMBuildCall2(
        counting->builder, type, recorder,
        (LLVMValueRef[]){ LLVMConstInt(counting->i64, site, false), LLVMGetOperand(marker, 2) }, 2,
        "");
    PFX_APPEND(counting->counted, site_is_call, is_call);
}

static LLVMValueRef insertion_point(LLVMBasicBlockRef block) {
    LLVMValueRef at = LLVMGetFirstInstruction(block);

    while (LLVMIsAPHINode(at) || LLVMIsALandingPadInst(at) || LLVMIsAAllocaInst(at))
        at = LLVMGetNextInstruction(at);
    return at;
}

/* Clang counts only the edges outside a spanning tree and derives the rest. A burst stops in
 * mid-call, where that gives negative counts, so we count every block. */
void pfx_count_function(Pfx__Object *object, const PfxFunction *function, LLVMValueRef body) {
    LLVMModuleRef module = LLVMGetGlobalParent(body);
    LLVMContextRef context = LLVMGetModuleContext(module);
    Counting counting = { module, LLVMCreateBuilderInContext(context),
                          LLVMInt8TypeInContext(context), LLVMInt64TypeInContext(context),
                          pfx_message_new(&pfx__counted_function__descriptor) };
    Pfx__CountedFunction *counted = counting.counted;
    uint32_t block_number = 0, select_counter = LLVMCountBasicBlocks(body);

    if (object->n_counted > 0) {
        const Pfx__CountedFunction *previous = object->counted[object->n_counted - 1];

        counted->first_counter = previous->first_counter + previous->counters;
        counted->first_site = previous->first_site + previous->n_site_is_call;
    }
    PFX_EACH_BLOCK(block, body) {
        LLVMPositionBuilderBefore(counting.builder, insertion_point(block));
        if (!function->graph->blocks[block_number].is_uncounted)
            add_to_counter(&counting, block_number, LLVMConstInt(counting.i64, 1, false));
        block_number++;

        for (LLVMValueRef at = LLVMGetFirstInstruction(block), next; at; at = next) {
            PfxMarker marker = pfx_marker_of(at);

            next = LLVMGetNextInstruction(at);
            LLVMPositionBuilderBefore(counting.builder, at);
            if (marker == PFX_SELECT_MARKER)
                add_to_counter(&counting, select_counter++, LLVMGetOperand(at, 4));
            else if (marker == PFX_VALUE_MARKER)
                record_value(&counting, at);
            if (marker != PFX_NO_MARKER)
                LLVMInstructionEraseFromParent(at);
        }
    }
    counted->function = function->id;
    counted->hash = function->graph->hash;
    counted->counters = select_counter;
    PFX_APPEND(object, counted, counted);
    object->counters_size =
        sizeof(PfxCounters) + (counted->first_counter + counted->counters) * sizeof(uint64_t);
    LLVMDisposeBuilder(counting.builder);
}

LLVMModuleRef pfx_counting_runtime(PfxSession *session, GError **error) {
    static const char flag[] = ".text\n" PFX_COUNTING_FLAG ": .byte 1\n";
    LLVMModuleRef runtime = pfx_load_runtime(session, value_recorder, value_recorder_end, error);

    if (runtime)
        LLVMAppendModuleInlineAsm(runtime, flag, strlen(flag));
    return runtime;
}
