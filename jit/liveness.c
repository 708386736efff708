#include "jit/liveness.h"

typedef struct {
    GHashTable *live_at;   /* From a header to the set of values that are live on entry to it. */
    GHashTable *last_seen; /* From a block to the last value that was found live in it. */
    GPtrArray *pending;
} Search;

static LLVMBasicBlockRef source_of(LLVMUseRef use_of_block) {
    LLVMValueRef user = LLVMGetUser(use_of_block);

    return LLVMIsAInstruction(user) ? LLVMGetInstructionParent(user) : NULL;
}

GPtrArray *pfx_predecessors(LLVMBasicBlockRef block) {
    GPtrArray *sources = g_ptr_array_new();

    PFX_EACH_USE(use, LLVMBasicBlockAsValue(block))
        if (source_of(use) && !g_ptr_array_find(sources, source_of(use), NULL))
            g_ptr_array_add(sources, source_of(use));
    return sources;
}

static bool is_static_local(LLVMValueRef value) {
    return LLVMIsAAllocaInst(value) && LLVMIsAConstantInt(LLVMGetOperand(value, 0)) &&
           !LLVMGetPreviousBasicBlock(LLVMGetInstructionParent(value));
}

/* The code generator folds these into their users, so they take no register until we pass them.
 * A saved stack pointer is saved anew: restoring the old one would free the new frame. */
static bool is_rebuilt(LLVMValueRef value) {
    if (pfx_ir_calls(value, "llvm.stacksave"))
        return true;
    if (!LLVMIsAGetElementPtrInst(value) && !LLVMIsAICmpInst(value))
        return false;
    for (int i = 1; i < LLVMGetNumOperands(value); i++)
        if (!LLVMIsAConstant(LLVMGetOperand(value, i)))
            return false;
    return true;
}

static void add_live(GHashTable *live, LLVMValueRef value) {
    while (!LLVMIsAConstant(value) && g_hash_table_add(live, value) && is_rebuilt(value))
        value = LLVMGetOperand(value, 0);
}

/* Walks back from each use of @value to @home, its block, which is NULL for a parameter. */
static void trace(const Search *search, LLVMValueRef value, LLVMBasicBlockRef home) {
    GPtrArray *pending = search->pending;

    PFX_EACH_USE(use, value) {
        LLVMValueRef user = LLVMGetUser(use);

        if (!LLVMIsAPHINode(user))
            g_ptr_array_add(pending, LLVMGetInstructionParent(user));
        for (unsigned i = 0; LLVMIsAPHINode(user) && i < LLVMCountIncoming(user); i++)
            if (LLVMGetOperandUse(user, i) == use)
                g_ptr_array_add(pending, LLVMGetIncomingBlock(user, i));
    }
    while (pending->len > 0) {
        LLVMBasicBlockRef block = g_ptr_array_steal_index_fast(pending, pending->len - 1);

        if (block == home || g_hash_table_lookup(search->last_seen, block) == value)
            continue;
        g_hash_table_insert(search->last_seen, block, value);
        if (g_hash_table_contains(search->live_at, block))
            add_live(g_hash_table_lookup(search->live_at, block), value);
        PFX_EACH_USE(use, LLVMBasicBlockAsValue(block))
            if (source_of(use))
                g_ptr_array_add(pending, source_of(use));
    }
}

static bool may_touch_memory(LLVMValueRef instruction) {
    return LLVMIsALoadInst(instruction) || LLVMIsAStoreInst(instruction) ||
           pfx_ir_is_call(instruction) || LLVMIsACallBrInst(instruction) ||
           LLVMIsAAtomicRMWInst(instruction) || LLVMIsAAtomicCmpXchgInst(instruction) ||
           LLVMIsAVAArgInst(instruction);
}

/* Collects the values computed from the address of @local, and the instructions that use any. */
static void follow_address(LLVMValueRef local, GHashTable *derived, GHashTable *accesses) {
    g_autoptr(GPtrArray) pending = g_ptr_array_new();

    g_ptr_array_add(pending, local);
    while (pending->len > 0) {
        LLVMValueRef value = g_ptr_array_steal_index_fast(pending, pending->len - 1);

        PFX_EACH_USE(use, value) {
            LLVMValueRef user = LLVMGetUser(use);

            if (may_touch_memory(user))
                g_hash_table_add(accesses, user);
            else if (!LLVMIsAICmpInst(user) && g_hash_table_add(derived, user))
                g_ptr_array_add(pending, user);
        }
    }
}

static bool is_in_use_after(LLVMBasicBlockRef block, LLVMValueRef local, GHashTable *accesses) {
    LLVMValueRef last = LLVMGetLastInstruction(block);

    while (!g_hash_table_contains(accesses, last))
        last = LLVMGetPreviousInstruction(last);
    return !pfx_ir_calls(last, "llvm.lifetime.end") || LLVMGetOperand(last, 1) != local;
}

/* The blocks that can be entered after one of @accesses and before the end of the lifetime. */
static GHashTable *blocks_in_use(LLVMValueRef local, GHashTable *accesses) {
    GHashTable *entered = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) accessing = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    g_autoptr(GList) all = g_hash_table_get_keys(accesses);

    for (const GList *access = all; access; access = access->next) {
        LLVMBasicBlockRef block = LLVMGetInstructionParent(access->data);

        if (g_hash_table_add(accessing, block) && is_in_use_after(block, local, accesses))
            g_ptr_array_add(pending, block);
    }
    while (pending->len > 0) {
        LLVMValueRef end =
            LLVMGetBasicBlockTerminator(g_ptr_array_steal_index_fast(pending, pending->len - 1));

        for (unsigned i = 0; i < LLVMGetNumSuccessors(end); i++)
            if (g_hash_table_add(entered, LLVMGetSuccessor(end, i)) &&
                !g_hash_table_contains(accessing, LLVMGetSuccessor(end, i)))
                g_ptr_array_add(pending, LLVMGetSuccessor(end, i));
    }
    return entered;
}

static bool passes_any(const PfxLiveValues *live, GHashTable *values) {
    for (guint i = 0; i < live->passed->len; i++)
        if (g_hash_table_contains(values, live->passed->pdata[i]))
            return true;
    return false;
}

/* Locals with different lifetimes share a stack slot, which a continuation could not know. */
static void leave_unused_local(GPtrArray *all_live, LLVMValueRef local) {
    g_autoptr(GHashTable) derived = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) accesses = g_hash_table_new(NULL, NULL);

    follow_address(local, derived, accesses);
    g_autoptr(GHashTable) in_use = blocks_in_use(local, accesses);
    for (guint i = 0; i < all_live->len; i++) {
        PfxLiveValues *live = all_live->pdata[i];

        if (g_hash_table_contains(in_use, live->header) ||
            !g_ptr_array_find(live->passed, local, NULL))
            continue;
        if (passes_any(live, derived)) {
            g_ptr_array_add(live->pinned_locals, local);
        } else {
            g_ptr_array_remove(live->passed, local);
            g_ptr_array_add(live->unused_locals, local);
        }
    }
}

static int compare_positions(const void *left, const void *right, void *position_of) {
    return GPOINTER_TO_INT(g_hash_table_lookup(position_of, left)) -
           GPOINTER_TO_INT(g_hash_table_lookup(position_of, right));
}

static PfxLiveValues *live_values_new(LLVMBasicBlockRef header, GHashTable *values,
                                      GHashTable *position_of) {
    PfxLiveValues *live = g_new(PfxLiveValues, 1);
    g_autoptr(GList) sorted =
        g_list_sort_with_data(g_hash_table_get_keys(values), compare_positions, position_of);

    *live = (PfxLiveValues){ header, g_ptr_array_new(), g_ptr_array_new(), g_ptr_array_new(),
                             g_ptr_array_new() };
    PFX_EACH_INSTRUCTION(at, header)
        if (LLVMIsAPHINode(at))
            g_ptr_array_add(live->passed, at);
    for (const GList *value = sorted; value; value = value->next)
        g_ptr_array_add(is_rebuilt(value->data) ? live->rebuilt : live->passed, value->data);
    return live;
}

static void live_values_free(void *data) {
    PfxLiveValues *live = data;

    g_ptr_array_unref(live->passed);
    g_ptr_array_unref(live->rebuilt);
    g_ptr_array_unref(live->unused_locals);
    g_ptr_array_unref(live->pinned_locals);
    g_free(live);
}

GPtrArray *pfx_live_values(LLVMValueRef function, const GPtrArray *headers) {
    g_autoptr(GHashTable) live_at =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
    g_autoptr(GHashTable) last_seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) position_of = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    GPtrArray *all_live = g_ptr_array_new_with_free_func(live_values_free);
    Search search = { live_at, last_seen, pending };
    int position = 0;

    for (guint i = 0; i < headers->len; i++)
        g_hash_table_insert(live_at, headers->pdata[i], g_hash_table_new(NULL, NULL));
    for (LLVMValueRef at = LLVMGetFirstParam(function); at; at = LLVMGetNextParam(at)) {
        g_hash_table_insert(position_of, at, GINT_TO_POINTER(position++));
        trace(&search, at, NULL);
    }
    PFX_EACH_BLOCK(block, function)
        PFX_EACH_INSTRUCTION(at, block) {
            g_hash_table_insert(position_of, at, GINT_TO_POINTER(position++));
            trace(&search, at, block);
        }
    for (guint i = 0; i < headers->len; i++)
        g_ptr_array_add(all_live, live_values_new(headers->pdata[i],
                                                  g_hash_table_lookup(live_at, headers->pdata[i]),
                                                  position_of));
    PFX_EACH_INSTRUCTION(at, LLVMGetEntryBasicBlock(function))
        if (is_static_local(at))
            leave_unused_local(all_live, at);
    return all_live;
}

LLVMTypeRef pfx_continuation_type(const PfxLiveValues *live, const PfxLabels *labels) {
    LLVMTypeRef own = LLVMGlobalGetValueType(LLVMGetBasicBlockParent(live->header));
    g_autofree LLVMTypeRef *types = g_new(LLVMTypeRef, live->passed->len);

    for (guint i = 0; i < live->passed->len; i++)
        types[i] = g_hash_table_contains(labels->holders, live->passed->pdata[i])
                       ? pfx_label_code_type(LLVMGetTypeContext(own))
                       : LLVMTypeOf(live->passed->pdata[i]);
    return LLVMFunctionType(LLVMGetReturnType(own), types, live->passed->len, false);
}

void pfx_erase_lifetime_markers(LLVMValueRef local) {
    for (LLVMUseRef use = LLVMGetFirstUse(local), next; use; use = next) {
        next = LLVMGetNextUse(use);
        if (pfx_ir_calls(LLVMGetUser(use), "llvm.lifetime."))
            LLVMInstructionEraseFromParent(LLVMGetUser(use));
    }
}
