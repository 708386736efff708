/* Builds one module from the region's functions. Everything else in it becomes a declaration of
 * what the running program already has. */
#include "jit/compile.h"

#include "jit/codegen.h"
#include "jit/counting.h"
#include "jit/graphs.h"
#include "jit/object.h"
#include "jit/profdata.h"
#include "jit/safety.h"
#include "jit/shortcuts.h"
#include "jit/target.h"
#include "proto/layout.h"

#include <llvm-c/DebugInfo.h>
#include <llvm-c/Linker.h>

/* Appended to a recompiled function's name, this names the function that the program started with.
 */
#define ORIGINAL_SUFFIX ".profix.original"

typedef struct {
    const PfxCatalog *catalog;
    const PfxRegion *region;
    PfxSession *session;
    LLVMMemoryBufferRef profile; /* NULL for counting copies. */
    Pfx__Object *object;
} Compilation;

static bool is_near(const PfxSymbol *symbol) {
    return symbol->slots[PFX_SLOT_ADDRESS] || symbol->slots[PFX_SLOT_ACCESSOR] ||
           (symbol->slots[PFX_SLOT_CALL] && !symbol->slots[PFX_SLOT_POINTER]);
}

/* A reference to a far symbol goes through the image's own table; a near one is direct. */
static void set_reach(LLVMValueRef global, bool near) {
    LLVMSetVisibility(global, LLVMDefaultVisibility);
    pfx_llvm_set_dso_local(global, near);
}

static void make_declaration(LLVMValueRef global) {
    if (LLVMGetLinkage(global) == LLVMExternalWeakLinkage)
        return;
    if (LLVMIsAFunction(global))
        pfx_llvm_delete_body(global);
    else
        LLVMSetInitializer(global, NULL);
    LLVMSetLinkage(global, LLVMExternalLinkage);
}

/* Aliases and ifuncs cannot be declarations, so they give way to one. */
static LLVMValueRef declare_in_place_of(LLVMModuleRef module, LLVMValueRef global) {
    LLVMTypeRef type = LLVMGlobalGetValueType(global);
    LLVMValueRef declaration = pfx_ir_is_code(global) ? LLVMAddFunction(module, "", type)
                                                      : LLVMAddGlobal(module, type, "");

    LLVMReplaceAllUsesWith(global, declaration);
    pfx_llvm_erase(global);
    return declaration;
}

static void call_accessor_for(LLVMModuleRef module, LLVMValueRef variable, const char *name) {
    LLVMTypeRef type = LLVMFunctionType(LLVMTypeOf(variable), NULL, 0, false);
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));

    pfx_ir_rename(variable, "");
    LLVMValueRef accessor = LLVMAddFunction(module, name, type);
    set_reach(accessor, true);
    pfx_ir_add_attribute(accessor, "memory", 0); /* memory(none) */
    pfx_ir_add_attribute(accessor, "nounwind", 0);
    pfx_ir_add_attribute(accessor, "willreturn", 0);
    pfx_llvm_expand_expressions_of(variable);
    for (LLVMUseRef use; (use = LLVMGetFirstUse(variable));) {
        LLVMValueRef user = LLVMGetUser(use);
        LLVMValueRef function = LLVMGetBasicBlockParent(LLVMGetInstructionParent(user));

        LLVMPositionBuilderBefore(builder,
                                  LLVMIsAPHINode(user)
                                      ? LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(function))
                                      : user);
        LLVMValueRef address = LLVMBuildCall2(builder, type, accessor, NULL, 0, "");
        if (pfx_ir_calls(user, "llvm.threadlocal.address")) {
            LLVMReplaceAllUsesWith(user, address);
            LLVMInstructionEraseFromParent(user);
            continue;
        }
        /* Clang uses the guards of C++ objects directly. */
        for (int i = 0; i < LLVMGetNumOperands(user); i++)
            if (LLVMGetOperand(user, i) == variable)
                LLVMSetOperand(user, i, address);
    }
    LLVMDisposeBuilder(builder);
}

/* A constant keeps its initialiser for folding. It is copied only if the binary has no address for
 * it, or if it holds labels of a recompiled function. */
static void strip_variable(LLVMValueRef variable, const PfxSymbol *symbol,
                           GHashTable *kept_bodies) {
    LLVMValueRef owner =
        LLVMGetInitializer(variable) ? pfx_label_owner(LLVMGetInitializer(variable)) : NULL;

    LLVMSetSection(variable, "");
    if (!pfx_is_known_constant(variable) ||
        (owner ? !g_hash_table_contains(kept_bodies, owner) : symbol->is_opaque))
        make_declaration(variable);
    else if (owner || !pfx_symbol_has_address(symbol))
        LLVMSetLinkage(variable, LLVMLinkOnceODRLinkage);
    else
        LLVMSetLinkage(variable, LLVMAvailableExternallyLinkage);
}

/* Leaves only the region's bodies, still under the names and linkage that profiles know. */
static void strip_module(LLVMModuleRef ir, const PfxModule *module, LLVMValueRef *globals,
                         GHashTable *kept_bodies) {
    size_t count = module->symbols->len;

    LLVMSetModuleInlineAsm2(ir, "", 0);
    for (size_t i = 0; i < count; i++) {
        if (LLVMIsAGlobalAlias(globals[i]) || LLVMIsAGlobalIFunc(globals[i]))
            globals[i] = declare_in_place_of(ir, globals[i]);
        else if (LLVMIsAGlobalVariable(globals[i]) && module->symbols->pdata[i])
            strip_variable(globals[i], module->symbols->pdata[i], kept_bodies);
        else if (LLVMIsAGlobalVariable(globals[i]))
            LLVMDeleteGlobal(g_steal_pointer(&globals[i]));
    }
    for (size_t i = 0; i < count; i++) {
        const PfxSymbol *symbol = module->symbols->pdata[i];

        if (!symbol)
            continue;
        LLVMSetComdat(globals[i], NULL);
        if (LLVMIsAFunction(globals[i]) && symbol->is_opaque)
            pfx_llvm_clear_attributes(globals[i]);
        if (LLVMIsAFunction(globals[i]) && !g_hash_table_contains(kept_bodies, globals[i]))
            make_declaration(globals[i]);
    }
}

/* Gives each symbol its name in the whole binary. Two globals can turn out to be one symbol. */
static void bind_names(const Compilation *compilation, LLVMModuleRef ir, const PfxModule *module,
                       LLVMValueRef *globals) {
    g_autoptr(GHashTable) global_of = g_hash_table_new(NULL, NULL);

    for (guint i = 0; i < module->symbols->len; i++) {
        if (!module->symbols->pdata[i])
            continue;
        pfx_ir_rename(globals[i], "");
        if (!LLVMIsDeclaration(globals[i]) ||
            !g_hash_table_contains(global_of, module->symbols->pdata[i]))
            g_hash_table_insert(global_of, module->symbols->pdata[i], globals[i]);
    }
    for (guint i = 0; i < module->symbols->len; i++) {
        const PfxSymbol *symbol = module->symbols->pdata[i];
        LLVMValueRef global = globals[i];

        if (!symbol)
            continue;
        if (g_hash_table_lookup(global_of, symbol) != global) {
            LLVMReplaceAllUsesWith(global, g_hash_table_lookup(global_of, symbol));
        } else if (pfx_ir_is_thread_local(global)) {
            call_accessor_for(ir, global, symbol->name);
        } else {
            if (LLVMIsAFunction(global) && !LLVMIsDeclaration(global))
                LLVMSetLinkage(global, LLVMExternalLinkage);
            pfx_ir_rename(global, symbol->name);
            set_reach(global,
                      is_near(symbol) || pfx_region_has(compilation->region, symbol->function));
        }
    }
}

static bool add_counters(Compilation *compilation, LLVMModuleRef ir, const PfxModule *module,
                         LLVMValueRef *globals, GError **error) {
    LLVMStripModuleDebugInfo(ir); /* Samples in counting copies would only mislead. */
    if (!pfx_add_clang_counters(compilation->session, ir, error))
        return false;
    for (guint i = 0; i < module->symbols->len; i++)
        if (pfx_region_has(compilation->region, pfx_module_function(module, i)))
            pfx_count_function(compilation->object, pfx_module_function(module, i), globals[i]);
    LLVMDeleteGlobal(LLVMGetNamedGlobal(ir, "__llvm_profile_raw_version"));
    return true;
}

static LLVMModuleRef prepare_module(Compilation *compilation, const PfxModule *module,
                                    GError **error) {
    LLVMModuleRef ir = pfx_module_load(compilation->session, module, error);
    g_autoptr(GHashTable) kept_bodies = g_hash_table_new(NULL, NULL);
    size_t count;

    if (!ir)
        return NULL;
    g_autofree LLVMValueRef *globals = pfx_ir_symbols(ir, &count);
    for (size_t i = 0; i < count; i++)
        if (pfx_region_has(compilation->region, pfx_module_function(module, i)))
            g_hash_table_add(kept_bodies, globals[i]);
    strip_module(ir, module, globals, kept_bodies);
    if (!pfx_session_check(compilation->session, !pfx_llvm_materialize(ir), "cannot read IR",
                           error))
        return NULL;

    if (compilation->profile)
        pfx_llvm_apply_profile(ir, compilation->profile);
    else if (!add_counters(compilation, ir, module, globals, error))
        return NULL;
    bind_names(compilation, ir, module, globals);
    return ir;
}

static bool link_in(PfxSession *session, LLVMModuleRef whole, LLVMModuleRef part, GError **error) {
    static const char *const flags[] = { "ProfileSummary", PFX_KEPT_MODULE_FLAGS, NULL };

    if (!part)
        return false;
    pfx_llvm_keep_flags(part, flags);
    return pfx_session_check(session, LLVMLinkModules2(whole, part), "cannot link IR", error);
}

static bool link_modules(Compilation *compilation, LLVMModuleRef whole, GError **error) {
    const GPtrArray *functions = compilation->region->functions;
    PfxSession *session = compilation->session;
    g_autoptr(GHashTable) linked = g_hash_table_new(NULL, NULL);

    for (guint i = 0; i < functions->len; i++) {
        PfxModule *module = ((PfxFunction *)functions->pdata[i])->module;

        if (g_hash_table_add(linked, module) &&
            !link_in(session, whole, prepare_module(compilation, module, error), error))
            return false;
    }
    if (!compilation->profile)
        return link_in(session, whole, pfx_counting_runtime(session, error), error);
    if (pfx_shortcuts_begin(compilation->catalog, whole, compilation->object) &&
        !link_in(session, whole, pfx_shortcuts_runtime(session, error), error))
        return false;
    /* Before the next step, after which no function has its address taken. */
    return pfx_run_passes(session, whole, "pgo-icall-prom", NULL, error);
}

static Pfx__Export *export_of(const PfxFunction *function) {
    Pfx__Export *export = pfx_message_new(&pfx__export__descriptor);

    export->symbol = g_strdup(function->symbol->name);
    export->function = pfx_function_entry(function);
    return export;
}

/* The program compares and stores function addresses, so every use but a call keeps the original.
 * Calls of a unit go there too, to be counted. */
static void keep_original_address(LLVMModuleRef whole, LLVMValueRef body, const PfxSymbol *symbol,
                                  bool is_unit) {
    g_autofree char *name = g_strconcat(symbol->name, ORIGINAL_SUFFIX, NULL);
    LLVMValueRef original = LLVMAddFunction(whole, name, LLVMGlobalGetValueType(body));

    LLVMSetFunctionCallConv(original, LLVMGetFunctionCallConv(body));
    set_reach(original, is_near(symbol));
    pfx_llvm_replace_uses(body, original, !is_unit);
}

static void choose_exports(Compilation *compilation, LLVMModuleRef whole) {
    const PfxRegion *region = compilation->region;
    Pfx__Object *object = compilation->object;

    PFX_EACH_FUNCTION(body, whole)
        if (!LLVMIsDeclaration(body))
            LLVMSetLinkage(body, LLVMInternalLinkage);
    for (LLVMValueRef at = LLVMGetFirstGlobal(whole); at; at = LLVMGetNextGlobal(at))
        if (LLVMGetLinkage(at) == LLVMLinkOnceODRLinkage)
            LLVMSetLinkage(at, LLVMPrivateLinkage);

    for (guint i = 0; i < region->functions->len; i++) {
        PfxFunction *function = region->functions->pdata[i];
        LLVMValueRef body = LLVMGetNamedFunction(whole, function->symbol->name);
        bool is_unit = g_ptr_array_find(region->units, function, NULL);

        if (pfx_symbol_has_address(function->symbol))
            keep_original_address(whole, body, function->symbol, is_unit);
        if (g_hash_table_contains(region->entries, function)) {
            LLVMSetLinkage(body, LLVMExternalLinkage);
            PFX_APPEND(object, entries, export_of(function));
        }
        if (!is_unit) {
            PFX_APPEND(object, inlinable, function->id);
            continue;
        }
        Pfx__Export *unit = export_of(function);
        g_free(unit->symbol);
        unit->symbol = g_strdup_printf("%s.profix.unit", function->symbol->name);
        g_autofree char *thunk =
            pfx_target_unit_thunk(unit->symbol, object->n_units * sizeof(PfxUnit));
        LLVMAppendModuleInlineAsm(whole, thunk, strlen(thunk));
        PFX_APPEND(object, units, unit);
    }
}

static bool add_import(const char *name, void *data, GError **error) {
    const Compilation *compilation = data;
    size_t suffix = g_str_has_suffix(name, ORIGINAL_SUFFIX) ? strlen(ORIGINAL_SUFFIX) : 0;
    g_autofree char *symbol_name = g_strndup(name, strlen(name) - suffix);
    const PfxSymbol *symbol =
        g_hash_table_lookup(compilation->catalog->symbol_by_name, symbol_name);
    static const PfxSlotKind best_first[] = { PFX_SLOT_ADDRESS, PFX_SLOT_ACCESSOR, PFX_SLOT_POINTER,
                                              PFX_SLOT_CALL };

    if (g_str_equal(name, PFX_COUNTERS_SYMBOL) || g_str_equal(name, PFX_ESCAPES_SYMBOL))
        return true;
    Pfx__Import *import = pfx_message_new(&pfx__import__descriptor);
    import->name = g_strdup(name);
    PFX_APPEND(compilation->object, imports, import);
    for (size_t i = 0; symbol && !import->address && i < G_N_ELEMENTS(best_first); i++) {
        import->address = symbol->slots[best_first[i]];
        import->indirect = best_first[i] == PFX_SLOT_POINTER;
    }
    /* Names that the catalog lacks are helpers that the code generator chose. */
    if (import->address || !symbol || symbol->is_library_function)
        return true;
    import->stand_in = g_strdup("abort"); /* Never called; see pfx_check_function(). */
    return (symbol->has_effects && !symbol->function) ||
           pfx_fail(error, "the binary has no address for %s", name);
}

static void add_bindings(const PfxCatalog *catalog, Pfx__Object *object) {
    for (guint i = 0; i < catalog->bindings->len; i++) {
        Pfx__Binding *binding = pfx_message_new(&pfx__binding__descriptor);

        binding->pointer = g_array_index(catalog->bindings, PfxBinding, i).pointer;
        binding->body = g_array_index(catalog->bindings, PfxBinding, i).body;
        PFX_APPEND(object, bindings, binding);
    }
}

static bool compile(Compilation *compilation, GError **error) {
    LLVMModuleRef whole =
        LLVMModuleCreateWithNameInContext("profix", compilation->session->context);
    Pfx__Object *object = compilation->object;

    if (!link_modules(compilation, whole, error))
        return false;
    choose_exports(compilation, whole);
    if (compilation->profile)
        object->counters_size = PFX_MAX_UNITS * sizeof(PfxUnit);
    object->functions = compilation->region->functions->len;
    object->register_frame = compilation->catalog->register_frame;
    add_bindings(compilation->catalog, object);
    if (!pfx_generate_code(compilation->session, whole,
                           compilation->profile ? PFX_RECIPE_OPTIMISED : PFX_RECIPE_COUNTING,
                           object, error))
        return false;
    object->image_size = pfx_object_image_size(object);
    return pfx_object_each_undefined(object, add_import, compilation, error);
}

Pfx__Object *pfx_compile(const PfxCatalog *catalog, const PfxRegion *region, bool counting,
                         GError **error) {
    g_autoptr(PfxSession) session = pfx_session_new();
    Compilation compilation = { catalog, region, session, NULL,
                                pfx_message_new(&pfx__object__descriptor) };

    pfx_codegen_init();
    if (!counting) {
        PfxProfdata *profdata = pfx_llvm_profdata_new();

        pfx_profdata_add_catalog(profdata, catalog, PFX_EXACT_SIZES);
        compilation.profile = pfx_llvm_profdata_finish(profdata);
    }
    if (!compile(&compilation, error))
        g_clear_pointer(&compilation.object, pfx_message_free);
    g_clear_pointer(&compilation.profile, LLVMDisposeMemoryBuffer);
    return compilation.object;
}
