#include "jit/bindings.h"

#include "proto/layout.h"

static bool starts_with(const PfxBinary *binary, uint64_t address, const char *bytes) {
    const void *code = pfx_binary_code(binary, address, strlen(bytes));

    return code && memcmp(code, bytes, strlen(bytes)) == 0;
}

static bool is_patchable(const PfxBinary *binary, uint64_t body) {
    return starts_with(binary, body, PFX_X86_ENTRY) ||
           starts_with(binary, body, PFX_X86_ENDBR PFX_X86_ENTRY);
}

static void block(PfxSymbol *symbol, const char *reason) {
    symbol->is_opaque = true;
    if (symbol->function && !symbol->function->blocker)
        symbol->function->blocker = reason;
}

/* Returns whether new code may take it that the dynamic linker chose @body. */
static bool assume_binding(PfxCatalog *catalog, PfxSymbol *symbol, uint64_t body,
                           GHashTable *interposed) {
    PfxBinding binding = { symbol->slots[PFX_SLOT_POINTER], body };

    if (g_hash_table_contains(interposed, GSIZE_TO_POINTER(body))) {
        symbol->is_interposed = catalog->has_interposed = true;
        block(symbol, "another binary's definition is interposed");
        return false;
    }
    g_array_append_val(catalog->bindings, binding);
    return true;
}

static void bind_function(PfxCatalog *catalog, const PfxBinary *binary, PfxFunction *function,
                          uint64_t exported, GHashTable *interposed) {
    PfxSymbol *symbol = function->symbol;
    uint64_t *slots = symbol->slots;
    bool is_preemptible = pfx_binary_is_plt(binary, slots[PFX_SLOT_CALL]);

    function->body = is_preemptible ? exported : slots[PFX_SLOT_CALL];
    if (!function->body)
        return;
    if (is_patchable(binary, function->body))
        function->entry = function->body;
    else if (!symbol->copies_are_equal && !function->is_weak)
        symbol->is_emitted = false; /* The linker chose an object built without the plugin. */

    if (function->is_weak || symbol->copies_are_equal || !slots[PFX_SLOT_POINTER])
        return;
    if (!is_preemptible || assume_binding(catalog, symbol, function->body, interposed))
        slots[PFX_SLOT_CALL] = slots[PFX_SLOT_ADDRESS] = function->body;
}

void pfx_bind_symbols(PfxCatalog *catalog, const PfxBinary *binary, const Pfx__Compile *request) {
    g_autoptr(GHashTable) exports = pfx_binary_exports(binary);
    g_autoptr(GHashTable) interposed = g_hash_table_new(NULL, NULL);

    for (size_t i = 0; request && i < request->n_interposed; i++)
        g_hash_table_add(interposed, GSIZE_TO_POINTER(request->interposed[i]));
    catalog->libc_is_overridden = g_hash_table_contains(interposed, NULL);
    for (guint i = 0; i < catalog->symbols->len; i++) {
        PfxSymbol *symbol = catalog->symbols->pdata[i];
        uint64_t exported = GPOINTER_TO_SIZE(g_hash_table_lookup(exports, symbol->name));

        if (symbol->function)
            bind_function(catalog, binary, symbol->function, exported, interposed);
        else if (symbol->is_constant && !symbol->copies_are_equal && exported &&
                 symbol->slots[PFX_SLOT_POINTER])
            assume_binding(catalog, symbol, exported, interposed);
    }
}

/* What a user of a value becomes part of: its function, or the constant that it is. */
static LLVMValueRef owner_of(LLVMValueRef user) {
    if (LLVMIsAInstruction(user))
        return LLVMGetBasicBlockParent(LLVMGetInstructionParent(user));
    return LLVMIsAGlobalVariable(user) && !LLVMIsGlobalConstant(user) ? NULL : user;
}

void pfx_block_users_of_interposed(const PfxCatalog *catalog, LLVMModuleRef ir,
                                   GHashTable *symbol_of) {
    static const char reason[] = "it may have inlined a definition that is interposed";
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    GHashTableIter iterator;
    LLVMValueRef global;
    PfxSymbol *symbol;

    g_hash_table_iter_init(&iterator, symbol_of);
    while (catalog->has_interposed &&
           g_hash_table_iter_next(&iterator, (void **)&global, (void **)&symbol)) {
        if (symbol && symbol->is_interposed && !LLVMIsDeclaration(global))
            g_ptr_array_add(pending, global);
        else if (symbol && LLVMIsAFunction(global) && !LLVMIsDeclaration(global) &&
                 pfx_ir_is_for_lto(ir)) /* Which inlines from any file. */
            block(symbol, reason);
    }
    while (pending->len > 0) {
        LLVMValueRef value = g_ptr_array_steal_index_fast(pending, pending->len - 1);

        if (LLVMIsAFunction(value) && (symbol = g_hash_table_lookup(symbol_of, value)))
            block(symbol, reason);
        PFX_EACH_USE(use, value) {
            LLVMValueRef owner = owner_of(LLVMGetUser(use));

            if (owner && g_hash_table_add(seen, owner))
                g_ptr_array_add(pending, owner);
        }
    }
}
