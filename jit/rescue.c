#include "jit/rescue.h"

#include "jit/codegen.h"
#include "jit/continuation.h"
#include "jit/counting.h"
#include "jit/escapes.h"
#include "jit/object.h"

/* In IR instructions: what one job continues, and the largest callee that -O2 might inline. */
enum { MAX_CONTINUED = 30000, MAX_INLINABLE = 400 };

typedef struct {
    LLVMBasicBlockRef header;
    uint64_t passes; /* Of all the loops in its function. */
} Candidate;

typedef struct {
    const Pfx__Object *old;
    Pfx__Object *object;
} Importing;

static size_t size_of(LLVMValueRef function) {
    size_t size = 0;

    PFX_EACH_BLOCK(block, function)
        PFX_EACH_INSTRUCTION(at, block)
            size++;
    return size;
}

/* The outermost loop that passed, which has the lowest number. It gives the best code. */
static Candidate candidate_in(LLVMValueRef function, const Pfx__Rescue *request) {
    Candidate candidate = { 0 };

    PFX_EACH_BLOCK(block, function) {
        int64_t number = pfx_escape_number(block);

        if (number < 0 || (size_t)number >= request->n_passes || request->passes[number] == 0)
            continue;
        candidate.passes += request->passes[number];
        if (!candidate.header || number < pfx_escape_number(candidate.header))
            candidate.header = block;
    }
    return candidate;
}

static int compare_passes(const void *left, const void *right) {
    const Candidate *a = left, *b = right;

    return (a->passes < b->passes) - (a->passes > b->passes);
}

/* Passes do not say which of the calls on a stack is the one that stays, so all get a way out. */
static void continue_loops(LLVMModuleRef module, const Pfx__Rescue *request, Pfx__Object *object) {
    g_autoptr(GArray) candidates = g_array_new(FALSE, FALSE, sizeof(Candidate));
    size_t size = 0;

    PFX_EACH_FUNCTION(function, module) {
        Candidate candidate = candidate_in(function, request);

        if (candidate.header)
            g_array_append_val(candidates, candidate);
    }
    g_array_sort(candidates, compare_passes);
    for (guint i = 0; i < candidates->len && size < MAX_CONTINUED; i++) {
        LLVMBasicBlockRef header = g_array_index(candidates, Candidate, i).header;
        LLVMValueRef function = LLVMGetBasicBlockParent(header);
        Pfx__Export *entry = pfx_message_new(&pfx__export__descriptor);

        entry->function = pfx_escape_number(header);
        entry->symbol = g_strdup_printf("%s.profix.rescue", pfx_ir_name(function));
        size += size_of(pfx_add_continuation(header, entry->symbol));
        PFX_APPEND(object, entries, entry);
    }
}

/* Makes the loads from @address, and from constant offsets of it, give 0, and drops the stores. */
static void drop_accesses(LLVMValueRef address) {
    for (LLVMUseRef use = address ? LLVMGetFirstUse(address) : NULL, next; use; use = next) {
        LLVMValueRef user = LLVMGetUser(use);

        next = LLVMGetNextUse(use);
        if (LLVMIsAConstantExpr(user))
            drop_accesses(user);
        if (LLVMIsALoadInst(user))
            LLVMReplaceAllUsesWith(user, LLVMConstNull(LLVMTypeOf(user)));
        if (LLVMIsALoadInst(user) || LLVMIsAStoreInst(user))
            LLVMInstructionEraseFromParent(user);
    }
}

static void forget_counters(LLVMModuleRef module) {
    drop_accesses(LLVMGetNamedGlobal(module, PFX_COUNTERS_SYMBOL));
    drop_accesses(LLVMGetNamedGlobal(module, PFX_COUNTING_FLAG));
}

static void forget_function_profile(LLVMValueRef function, unsigned profile_kind) {
    static const char *const attributes[] = { "hot", "cold", "inlinehint", "optsize", "minsize" };

    LLVMGlobalEraseMetadata(function, profile_kind);
    for (size_t i = 0; i < G_N_ELEMENTS(attributes); i++)
        LLVMRemoveEnumAttributeAtIndex(
            function, LLVMAttributeFunctionIndex,
            LLVMGetEnumAttributeKindForName(attributes[i], strlen(attributes[i])));
    PFX_EACH_BLOCK(block, function)
        PFX_EACH_INSTRUCTION(at, block)
            LLVMSetMetadata(at, profile_kind, NULL);
}

static void forget_profile(LLVMModuleRef module) {
    static const char *const flags[] = { PFX_KEPT_MODULE_FLAGS, NULL };
    unsigned kind = LLVMGetMDKindIDInContext(LLVMGetModuleContext(module), "prof", strlen("prof"));

    pfx_llvm_keep_flags(module, flags);
    PFX_EACH_FUNCTION(function, module)
        if (!LLVMIsDeclaration(function))
            forget_function_profile(function, kind);
}

/* Callers pass poison for what this version does not read, but the original might. */
static bool lacks_arguments(LLVMValueRef function) {
    PFX_EACH_USE(use, function) {
        LLVMValueRef user = LLVMGetUser(use);

        for (unsigned i = 0; pfx_ir_is_call(user) && i < LLVMGetNumArgOperands(user); i++)
            if (LLVMIsUndef(LLVMGetOperand(user, i)))
                return true;
    }
    return false;
}

/* Calls that are not inlined go to the original entries, and so to whatever code is kept. */
static void call_originals(LLVMModuleRef module, const Pfx__Object *old) {
    for (size_t i = 0; i < old->n_entries; i++) {
        LLVMValueRef function = LLVMGetNamedFunction(module, old->entries[i]->symbol);

        if (!function)
            continue;
        if (lacks_arguments(function))
            LLVMSetLinkage(function, LLVMInternalLinkage);
        else if (size_of(function) > MAX_INLINABLE)
            pfx_llvm_delete_body(function);
        else
            LLVMSetLinkage(function, LLVMAvailableExternallyLinkage);
    }
}

static Pfx__Import *import_of(const Pfx__Object *old, const char *name) {
    for (size_t i = 0; i < old->n_imports; i++)
        if (g_str_equal(old->imports[i]->name, name))
            return pfx_message_copy(old->imports[i]);

    Pfx__Import *import = pfx_message_new(&pfx__import__descriptor);
    import->name = g_strdup(name);
    for (size_t i = 0; i < old->n_entries; i++)
        if (g_str_equal(old->entries[i]->symbol, name))
            import->address = old->entries[i]->function;
    return import;
}

static bool add_import(const char *name, void *data, GError **error) {
    const Importing *importing = data;

    PFX_APPEND(importing->object, imports, import_of(importing->old, name));
    return true;
}

static bool rescue(const Pfx__Rescue *request, Pfx__Object *object, GError **error) {
    g_autoptr(PfxSession) session = pfx_session_new();
    const Pfx__Object *old = request->object;

    if (!old || old->escapes == 0)
        return pfx_fail(error, "its code has no loop with a way out");
    LLVMModuleRef module = pfx_load_saved_module(session, old, error);
    if (!module)
        return false;
    continue_loops(module, request, object);
    if (object->n_entries == 0)
        return pfx_fail(error, "it is not in a loop with a way out");

    LLVMSetModuleInlineAsm2(module, "", 0); /* The counting flag and the units' thunks. */
    if (old->n_counted > 0)
        forget_counters(module);
    else
        forget_profile(module);
    call_originals(module, old);
    if (!pfx_generate_code(session, module, PFX_RECIPE_PLAIN, object, error))
        return false;
    object->functions = object->n_entries;
    object->register_frame = old->register_frame;
    object->image_size = pfx_object_image_size(object);
    return pfx_object_each_undefined(object, add_import, &(Importing){ old, object }, error);
}

Pfx__Object *pfx_rescue(const Pfx__Rescue *request, GError **error) {
    Pfx__Object *object = pfx_message_new(&pfx__object__descriptor);

    pfx_codegen_init();
    if (!rescue(request, object, error))
        g_clear_pointer(&object, pfx_message_free);
    return object;
}
