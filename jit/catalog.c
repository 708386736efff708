#include "jit/catalog.h"

#include "jit/attribute.h"
#include "jit/bindings.h"
#include "jit/graphs.h"
#include "jit/modules.h"
#include "jit/safety.h"

/* While reading: how firmly the body chosen for each symbol is its definition. */
typedef struct {
    PfxCatalog *catalog;
    GHashTable *definitions; /* PfxSymbol to Firmness. */
} Reader;

typedef enum { COPY_FOR_INLINING = 1, REPLACEABLE, ONE_OF_EQUALS, EMITTED, STRONG } Firmness;

uint64_t pfx_function_entry(const PfxFunction *function) {
    return function->entry;
}

bool pfx_symbol_has_address(const PfxSymbol *symbol) {
    return symbol->slots[PFX_SLOT_CALL] || symbol->slots[PFX_SLOT_ADDRESS] ||
           symbol->slots[PFX_SLOT_POINTER] || symbol->slots[PFX_SLOT_ACCESSOR];
}

PfxFunction *pfx_catalog_function_at(const PfxCatalog *catalog, uint64_t address) {
    const PfxSymbol *symbol = g_hash_table_lookup(catalog->symbol_by_address, &address);

    return symbol ? symbol->function : NULL;
}

static void free_module(void *data) {
    PfxModule *module = data;

    g_ptr_array_unref(module->symbols);
    g_free(module);
}

static void free_symbol(void *data) {
    PfxSymbol *symbol = data;

    g_free(symbol->name);
    g_free(symbol);
}

static void free_function(void *data) {
    PfxFunction *function = data;

    g_free(function->source_name);
    pfx_graph_free(function->graph);
    g_array_unref(function->calls);
    g_ptr_array_unref(function->needs);
    g_free(function->samples);
    g_free(function->counts);
    g_free(function);
}

static void free_places(void *first) {
    for (PfxPlace *place = first, *next; place; place = next) {
        next = place->next;
        g_free(place);
    }
}

void pfx_catalog_free(PfxCatalog *catalog) {
    if (!catalog)
        return;
    g_hash_table_unref(catalog->function_by_id);
    g_hash_table_unref(catalog->symbol_by_name);
    g_hash_table_unref(catalog->symbol_by_address);
    g_hash_table_unref(catalog->places);
    g_ptr_array_unref(catalog->modules);
    g_ptr_array_unref(catalog->symbols);
    g_ptr_array_unref(catalog->functions);
    g_ptr_array_unref(catalog->dead_functions);
    g_array_unref(catalog->bindings);
    g_free(catalog);
}

/* C++ promises this of its virtual tables and type information too. */
static bool has_equal_copies(LLVMValueRef global) {
    LLVMLinkage linkage = LLVMGetLinkage(global);

    return linkage == LLVMLinkOnceODRLinkage || linkage == LLVMWeakODRLinkage ||
           (LLVMIsAGlobalVariable(global) && g_str_has_prefix(pfx_ir_name(global), "_ZT"));
}

/* Finds or makes the symbol for @global, whose addresses in this module are @slots. */
static PfxSymbol *resolve(PfxCatalog *catalog, const PfxModule *module, LLVMValueRef global,
                          const uint64_t *slots) {
    const char *name = pfx_ir_name(global);
    PfxSymbol *symbol = NULL;
    bool is_private = pfx_ir_is_local(global) || !*name;

    if (!is_private && (symbol = g_hash_table_lookup(catalog->symbol_by_name, name)))
        /* With --wrap, one name means different functions in different files. */
        is_private = slots[PFX_SLOT_CALL] && symbol->slots[PFX_SLOT_CALL] &&
                     slots[PFX_SLOT_CALL] != symbol->slots[PFX_SLOT_CALL];
    if (is_private || !symbol) {
        symbol = g_new0(PfxSymbol, 1);
        symbol->name = !is_private ? g_strdup(name)
                                   : g_strdup_printf("%s.profix.%u.%u",
                                                     LLVMIsAFunction(global) ? name : "data",
                                                     module->number, module->symbols->len);
        symbol->is_library_function =
            !is_private && LLVMIsAFunction(global) && pfx_llvm_is_library_function(global);
        symbol->has_effects = LLVMIsAFunction(global) && !pfx_ir_has_attribute(global, "memory") &&
                              !pfx_ir_has_attribute(global, "allockind");
        g_ptr_array_add(catalog->symbols, symbol);
        g_hash_table_insert(catalog->symbol_by_name, symbol->name, symbol);
    }
    symbol->is_emitted |= slots[PFX_SLOT_CALL] && pfx_ir_is_defined_here(global);
    if (!LLVMIsDeclaration(global))
        symbol->copies_are_equal |= has_equal_copies(global);
    symbol->is_constant |= pfx_is_known_constant(global);
    for (int kind = 0; kind < PFX_SLOT_KINDS; kind++)
        if (!symbol->slots[kind])
            symbol->slots[kind] = slots[kind];
    return symbol;
}

/* Of an inline function's copies, the linker takes the first that was emitted. */
static Firmness firmness_of(LLVMValueRef function, bool has_slot) {
    if (LLVMGetLinkage(function) == LLVMAvailableExternallyLinkage)
        return COPY_FOR_INLINING;
    if (pfx_llvm_is_weak(function))
        return REPLACEABLE;
    if (LLVMGetLinkage(function) == LLVMExternalLinkage)
        return STRONG;
    return has_slot ? EMITTED : ONE_OF_EQUALS;
}

static void define(Reader *reader, PfxModule *module, PfxSymbol *symbol, Firmness firmness) {
    Firmness so_far = GPOINTER_TO_INT(g_hash_table_lookup(reader->definitions, symbol));
    PfxFunction *function = symbol->function;

    if (firmness == STRONG && so_far == STRONG)
        function->blocker = "it is defined twice";
    if (firmness <= so_far)
        return;
    if (!function) {
        function = symbol->function = g_new0(PfxFunction, 1);
        function->symbol = symbol;
        function->calls = g_array_new(FALSE, FALSE, sizeof(PfxCall));
        function->needs = g_ptr_array_new();
        g_ptr_array_add(reader->catalog->functions, function);
    }
    function->id = (uint64_t)module->number << 32 | module->symbols->len;
    function->module = module;
    function->is_weak = firmness == REPLACEABLE;
    function->blocker = function->is_weak ? "it is weak, so another may stand in for it" : NULL;
    g_hash_table_insert(reader->definitions, symbol, GINT_TO_POINTER(firmness));
}

static bool read_symbols(Reader *reader, PfxModule *module, const GArray *slots, GError **error) {
    g_autoptr(PfxSession) session = pfx_session_new();
    LLVMModuleRef ir = pfx_module_load(session, module, error);
    size_t count;

    if (!ir)
        return false;
    g_autofree LLVMValueRef *globals = pfx_ir_symbols(ir, &count);
    g_autofree uint64_t *addresses = g_new0(uint64_t, (count + 1) * PFX_SLOT_KINDS);

    for (guint i = 0; i < slots->len; i++) {
        PfxLinkedSlot slot = g_array_index(slots, PfxLinkedSlot, i);

        if (slot.kind == PFX_SLOT_UNWINDER)
            reader->catalog->register_frame = slot.address;
        else if (slot.symbol < count && slot.kind < PFX_SLOT_KINDS)
            addresses[(size_t)slot.symbol * PFX_SLOT_KINDS + slot.kind] = slot.address;
        else
            return pfx_fail(error, "its embedded symbol table is damaged");
    }
    for (size_t i = 0; i < count; i++) {
        PfxSymbol *symbol = NULL;

        if (!pfx_ir_is_reserved(globals[i]))
            symbol = resolve(reader->catalog, module, globals[i], &addresses[i * PFX_SLOT_KINDS]);
        if (symbol && LLVMIsAFunction(globals[i]) && !LLVMIsDeclaration(globals[i]))
            define(reader, module, symbol,
                   firmness_of(globals[i], addresses[i * PFX_SLOT_KINDS + PFX_SLOT_CALL]));
        g_ptr_array_add(module->symbols, symbol);
    }
    return true;
}

static bool read_modules(Reader *reader, PfxBinary *binary, GError **error) {
    g_autoptr(GPtrArray) records = pfx_read_records(binary, error);

    for (guint i = 0; records && i < records->len; i++) {
        const PfxRecord *record = records->pdata[i];
        PfxModule *module = g_new(PfxModule, 1);

        *module = (PfxModule){ record->compressed, record->compressed_size, i, g_ptr_array_new() };
        g_ptr_array_add(reader->catalog->modules, module);
        if (!read_symbols(reader, module, record->slots, error))
            return false;
    }
    return records != NULL;
}

/* An alias, or a wrapped name, is another symbol for the function at its address. */
static void join_by_address(PfxCatalog *catalog) {
    for (guint i = 0; i < catalog->functions->len; i++) {
        PfxFunction *function = catalog->functions->pdata[i], *other;

        g_hash_table_insert(catalog->function_by_id, &function->id, function);
        if (!function->body)
            continue;
        if ((other = pfx_catalog_function_at(catalog, function->body)))
            other->blocker = function->blocker = "the linker folded it with another function";
        else
            g_hash_table_insert(catalog->symbol_by_address, &function->body, function->symbol);
    }
    for (guint i = 0; i < catalog->modules->len; i++) {
        GPtrArray *symbols = ((PfxModule *)catalog->modules->pdata[i])->symbols;

        for (guint j = 0; j < symbols->len; j++) {
            const PfxSymbol *symbol = symbols->pdata[j];
            const PfxFunction *function =
                symbol && !symbol->function
                    ? pfx_catalog_function_at(catalog, symbol->slots[PFX_SLOT_CALL])
                    : NULL;

            if (function && function->symbol->slots[PFX_SLOT_CALL] == function->body)
                symbols->pdata[j] = function->symbol;
        }
    }
}

static void read_body(PfxCatalog *catalog, PfxFunction *function, LLVMValueRef body,
                      GHashTable *symbol_of) {
    uint32_t number = 0;

    function->graph = pfx_graph_of(body);
    function->is_pure = pfx_llvm_calls_may_vanish(body);
    pfx_index_places(catalog, function, body);
    PFX_EACH_BLOCK(block, body) {
        PFX_EACH_INSTRUCTION(instruction, block) {
            PfxCall call = { number, NULL };

            if (pfx_ir_is_call(instruction) &&
                (call.callee = g_hash_table_lookup(symbol_of, LLVMGetCalledValue(instruction))))
                g_array_append_val(function->calls, call);
        }
        number++;
    }
}

static bool read_bodies(PfxCatalog *catalog, const PfxModule *module, GError **error) {
    g_autoptr(PfxSession) session = pfx_session_new();
    g_autoptr(GHashTable) symbol_of = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) bodies = g_ptr_array_new();
    LLVMModuleRef ir = pfx_module_load(session, module, error);
    size_t count;

    if (!ir)
        return false;
    g_autofree LLVMValueRef *globals = pfx_ir_symbols(ir, &count);
    for (size_t i = 0; i < count; i++) {
        g_hash_table_insert(symbol_of, globals[i], module->symbols->pdata[i]);
        if (pfx_module_function(module, i))
            g_ptr_array_add(bodies, globals[i]);
    }
    if (!pfx_llvm_materialize(ir))
        return pfx_fail(error, "its embedded IR is damaged");

    pfx_block_users_of_interposed(catalog, ir, symbol_of);
    pfx_check_constants(ir, symbol_of);
    for (guint i = 0; i < bodies->len; i++) {
        const PfxSymbol *symbol = g_hash_table_lookup(symbol_of, bodies->pdata[i]);

        pfx_check_function(symbol->function, bodies->pdata[i], symbol_of);
    }
    if (!pfx_add_clang_counters(session, ir, error))
        return false;
    for (guint i = 0; i < bodies->len; i++) {
        const PfxSymbol *symbol = g_hash_table_lookup(symbol_of, bodies->pdata[i]);

        read_body(catalog, symbol->function, bodies->pdata[i], symbol_of);
    }
    return true;
}

/* The IR still has the functions that the linker dropped. One without code of its own lives on only
 * where it was inlined. */
static void set_dead_functions_aside(PfxCatalog *catalog) {
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    g_autoptr(GHashTable) live = g_hash_table_new(NULL, NULL);
    gsize count;
    g_autofree PfxFunction **all = (PfxFunction **)g_ptr_array_steal(catalog->functions, &count);

    for (size_t i = 0; i < count; i++)
        if (pfx_symbol_has_address(all[i]->symbol))
            g_ptr_array_add(pending, all[i]);
    while (pending->len > 0) {
        PfxFunction *function = g_ptr_array_steal_index_fast(pending, pending->len - 1);

        if (g_hash_table_add(live, function))
            for (guint i = 0; i < function->needs->len; i++)
                g_ptr_array_add(pending, ((PfxSymbol *)function->needs->pdata[i])->function);
    }
    for (size_t i = 0; i < count; i++)
        g_ptr_array_add(g_hash_table_contains(live, all[i]) ? catalog->functions
                                                            : catalog->dead_functions,
                        all[i]);
}

PfxCatalog *pfx_catalog_read(PfxBinary *binary, const Pfx__Compile *request, GError **error) {
    g_autoptr(PfxCatalog) catalog = g_new0(PfxCatalog, 1);
    g_autoptr(GHashTable) definitions = g_hash_table_new(NULL, NULL);

    catalog->binary = binary;
    catalog->modules = g_ptr_array_new_with_free_func(free_module);
    catalog->symbols = g_ptr_array_new_with_free_func(free_symbol);
    catalog->functions = g_ptr_array_new_with_free_func(free_function);
    catalog->dead_functions = g_ptr_array_new_with_free_func(free_function);
    catalog->bindings = g_array_new(FALSE, FALSE, sizeof(PfxBinding));
    catalog->function_by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
    catalog->symbol_by_name = g_hash_table_new(g_str_hash, g_str_equal);
    catalog->symbol_by_address = g_hash_table_new(g_int64_hash, g_int64_equal);
    catalog->places = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_places);

    if (!read_modules(&(Reader){ catalog, definitions }, binary, error))
        return NULL;
    pfx_bind_symbols(catalog, binary, request);
    join_by_address(catalog);
    for (guint i = 0; i < catalog->modules->len; i++)
        if (!read_bodies(catalog, catalog->modules->pdata[i], error))
            return NULL;
    pfx_spread_blockers(catalog);
    set_dead_functions_aside(catalog);
    return g_steal_pointer(&catalog);
}
