#include "jit/continuation.h"

#include "jit/escapes.h"
#include "jit/liveness.h"
#include "jit/loops.h"
#include "jit/polls.h"

#include <llvm-c/DebugInfo.h>

static LLVMBasicBlockRef same_header_in(LLVMValueRef clone, LLVMBasicBlockRef header) {
    LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(clone);

    while (pfx_escape_number(block) != pfx_escape_number(header))
        block = LLVMGetNextBasicBlock(block);
    return block;
}

/* What is known of the whole function, such as the memory that it touches, may not hold for a part
 * that works on another frame's locals. The rest says how to generate its code. */
static void copy_attributes(LLVMValueRef from, LLVMValueRef to) {
    static const char *const dropped[] = { "memory",    "allocsize", "allockind",
                                           "allocator", "norecurse", "speculatable" };
    unsigned count = LLVMGetAttributeCountAtIndex(from, LLVMAttributeFunctionIndex);
    g_autofree LLVMAttributeRef *attributes = g_new(LLVMAttributeRef, count);

    LLVMGetAttributesAtIndex(from, LLVMAttributeFunctionIndex, attributes);
    for (unsigned i = 0; i < count; i++)
        LLVMAddAttributeAtIndex(to, LLVMAttributeFunctionIndex, attributes[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(dropped); i++)
        LLVMRemoveEnumAttributeAtIndex(
            to, LLVMAttributeFunctionIndex,
            LLVMGetEnumAttributeKindForName(dropped[i], strlen(dropped[i])));
    if (LLVMHasPersonalityFn(from))
        LLVMSetPersonalityFn(to, LLVMGetPersonalityFn(from));
    LLVMSetSubprogram(to, LLVMGetSubprogram(from));
}

static void move_body(LLVMValueRef from, LLVMValueRef to) {
    for (LLVMBasicBlockRef block; (block = LLVMGetFirstBasicBlock(from));) {
        LLVMRemoveBasicBlockFromParent(block);
        LLVMAppendExistingBasicBlock(to, block);
        PFX_EACH_INSTRUCTION(at, block) /* The signatures no longer match. */
            if (LLVMIsACallInst(at) && LLVMGetTailCallKind(at) == LLVMTailCallKindMustTail)
                LLVMSetTailCallKind(at, LLVMTailCallKindTail);
    }
    LLVMReplaceAllUsesWith(from, to); /* Its labels. */
}

static LLVMValueRef value_on_entry(LLVMBuilderRef builder, GHashTable *on_entry,
                                   LLVMValueRef value) {
    if (LLVMIsAConstant(value))
        return value;
    if (!g_hash_table_contains(on_entry, value)) {
        LLVMValueRef copy = LLVMInstructionClone(value);

        LLVMSetOperand(copy, 0, value_on_entry(builder, on_entry, LLVMGetOperand(value, 0)));
        LLVMInsertIntoBuilder(builder, copy);
        g_hash_table_insert(on_entry, value, copy);
    }
    return g_hash_table_lookup(on_entry, value);
}

/* Maps each live value to what stands for it in the block that @builder fills. */
static GHashTable *build_entry(LLVMBuilderRef builder, const PfxLiveValues *live,
                               const PfxLabels *labels) {
    LLVMValueRef continuation = LLVMGetBasicBlockParent(LLVMGetInsertBlock(builder));
    GHashTable *on_entry = g_hash_table_new(NULL, NULL);

    for (guint i = 0; i < live->unused_locals->len; i++) {
        LLVMValueRef local = live->unused_locals->pdata[i];

        LLVMInstructionRemoveFromParent(local);
        LLVMInsertIntoBuilder(builder, local);
        g_hash_table_insert(on_entry, local, local);
    }
    for (guint i = 0; i < live->passed->len; i++) {
        LLVMValueRef value = live->passed->pdata[i], argument = LLVMGetParam(continuation, i);

        if (g_hash_table_contains(labels->holders, value))
            argument = pfx_label_decode(labels, builder, argument);
        if (LLVMIsAAllocaInst(value))
            pfx_erase_lifetime_markers(value);
        g_hash_table_insert(on_entry, value, argument);
    }
    for (guint i = 0; i < live->rebuilt->len; i++)
        value_on_entry(builder, on_entry, live->rebuilt->pdata[i]);
    LLVMBuildBr(builder, live->header);
    return on_entry;
}

static void connect_values(const GPtrArray *values, GHashTable *on_entry, LLVMBasicBlockRef entry,
                           LLVMBasicBlockRef header) {
    for (guint i = 0; i < values->len; i++) {
        LLVMValueRef value = values->pdata[i], initial = g_hash_table_lookup(on_entry, value);

        if (LLVMIsAArgument(value))
            LLVMReplaceAllUsesWith(value, initial);
        else if (LLVMGetInstructionParent(value) == header)
            LLVMAddIncoming(value, &initial, &entry, 1);
        else
            pfx_llvm_add_definition(value, entry, initial);
    }
}

/* The blocks outside the loop with an edge into it that can be moved. */
static GPtrArray *ways_into(LLVMBasicBlockRef header) {
    g_autoptr(GHashTable) reached = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    GPtrArray *sources = g_ptr_array_new();

    g_ptr_array_add(pending, LLVMGetEntryBasicBlock(LLVMGetBasicBlockParent(header)));
    while (pending->len > 0) {
        LLVMBasicBlockRef block = g_ptr_array_steal_index_fast(pending, pending->len - 1);
        LLVMValueRef end = LLVMGetBasicBlockTerminator(block);

        for (unsigned i = 0; i < LLVMGetNumSuccessors(end); i++) {
            LLVMBasicBlockRef next = LLVMGetSuccessor(end, i);

            if (next != header && g_hash_table_add(reached, next))
                g_ptr_array_add(pending, next);
            else if (next == header && pfx_can_split_edges_from(block) &&
                     !g_ptr_array_find(sources, block, NULL))
                g_ptr_array_add(sources, block);
        }
    }
    return sources;
}

LLVMValueRef pfx_add_continuation(LLVMBasicBlockRef header, const char *name) {
    LLVMValueRef clone = pfx_clone_with_labels(LLVMGetBasicBlockParent(header));
    LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(clone));
    g_autoptr(GPtrArray) headers = g_ptr_array_new();

    header = same_header_in(clone, header);
    g_ptr_array_add(headers, header);
    g_autoptr(PfxLabels) labels = pfx_labels_of(clone);
    g_autoptr(GPtrArray) all_live = pfx_live_values(clone, headers);
    g_autoptr(GPtrArray) outside = ways_into(header);
    const PfxLiveValues *live = all_live->pdata[0];
    LLVMValueRef continuation =
        LLVMAddFunction(LLVMGetGlobalParent(clone), name, pfx_continuation_type(live, labels));
    LLVMBasicBlockRef entry = LLVMAppendBasicBlockInContext(context, continuation, "");
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(context);

    LLVMPositionBuilderAtEnd(builder, entry);
    g_autoptr(GHashTable) on_entry = build_entry(builder, live, labels);
    LLVMDisposeBuilder(builder);
    copy_attributes(clone, continuation);
    move_body(clone, continuation);
    connect_values(live->passed, on_entry, entry, header);
    connect_values(live->rebuilt, on_entry, entry, header);

    /* Or an enclosing loop would share this one's header, and neither would be vectorised. */
    g_ptr_array_add(outside, entry);
    pfx_llvm_split_edges((LLVMBasicBlockRef *)outside->pdata, outside->len, header);
    pfx_llvm_erase_unreachable_blocks(continuation);

    for (LLVMValueRef at = LLVMGetFirstParam(clone); at; at = LLVMGetNextParam(at))
        LLVMReplaceAllUsesWith(at, LLVMGetPoison(LLVMTypeOf(at)));
    LLVMDeleteFunction(clone);
    return continuation;
}
