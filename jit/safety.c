#include "jit/safety.h"

#include <llvm-c/Target.h>

typedef struct {
    PfxFunction *function;
    GHashTable *symbol_of;
    GHashTable *seen;
    LLVMTargetDataRef layout;
    bool has_removed_call, asks_optimiser;
} Check;

static const char missing_symbol[] = "it refers to a symbol that the binary has no address for";

static const struct {
    const char *attribute, *reason;
} blocking_attributes[] = {
    { "naked", "it is naked" },
    { "optnone", "it asks not to be optimised" },
    { "presplitcoroutine", "it is a coroutine" },
    { "returns_twice", "it returns twice" },
    { "sanitize_address", "it is built with a sanitizer" },
    { "sanitize_hwaddress", "it is built with a sanitizer" },
    { "sanitize_memory", "it is built with a sanitizer" },
    { "sanitize_thread", "it is built with a sanitizer" },
    { "safestack", "it is built with a sanitizer" },
    { "split-stack", "it uses a split stack" },
    { "instrument-function-entry-inlined", "it calls a profiling hook" },
    { "patchable-function-entry", "another tool may patch it" },
};

static const struct {
    const char *prefix, *reason;
} blocking_callees[] = {
    { "llvm.returnaddress", "it reads its return address" },
    { "llvm.addressofreturnaddress", "it reads its return address" },
    { "llvm.frameaddress", "it reads its frame address" },
    { "llvm.eh.sjlj.", "it calls setjmp or vfork" },
    { "llvm.coro.", "it is a coroutine" },
    { "llvm.type.", "it is built with type checks for LTO" },
    { "llvm.public.type.", "it is built with type checks for LTO" },
};

static void block(Check *check, const char *reason) {
    if (!check->function->blocker)
        check->function->blocker = reason;
}

bool pfx_is_known_constant(LLVMValueRef global) {
    return LLVMIsAGlobalVariable(global) && LLVMIsGlobalConstant(global) &&
           LLVMGetInitializer(global) && !pfx_llvm_is_weak(global) &&
           !LLVMIsExternallyInitialized(global) && !LLVMIsThreadLocal(global);
}

LLVMValueRef pfx_label_owner(LLVMValueRef constant) {
    if (LLVMIsABlockAddress(constant))
        return LLVMGetBlockAddressFunction(constant);
    if (LLVMIsAGlobalValue(constant))
        return NULL;
    for (int i = 0; i < LLVMGetNumOperands(constant); i++) {
        LLVMValueRef owner = pfx_label_owner(LLVMGetOperand(constant, i));

        if (owner)
            return owner;
    }
    return NULL;
}

static bool passes_label_on(LLVMValueRef user, LLVMValueRef function) {
    if (LLVMIsAInstruction(user))
        return LLVMGetBasicBlockParent(LLVMGetInstructionParent(user)) == function &&
               (LLVMIsAGetElementPtrInst(user) || LLVMIsALoadInst(user) || LLVMIsAPHINode(user) ||
                LLVMIsASelectInst(user) || LLVMIsAIndirectBrInst(user));
    if (LLVMIsAGlobalValue(user))
        return pfx_is_known_constant(user) && pfx_ir_is_local(user);
    return !LLVMIsAConstantExpr(user) || LLVMGetConstOpcode(user) == LLVMGetElementPtr;
}

/* Each version of a function has its own labels. That is safe only while they go nowhere but
 * through constant tables to its own jumps. */
static bool labels_escape(LLVMValueRef function) {
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

    PFX_EACH_USE(use, function)
        if (LLVMIsABlockAddress(LLVMGetUser(use)))
            g_ptr_array_add(pending, LLVMGetUser(use));
    while (pending->len > 0) {
        LLVMValueRef value = g_ptr_array_steal_index_fast(pending, pending->len - 1);

        PFX_EACH_USE(use, value) {
            LLVMValueRef user = LLVMGetUser(use);

            if (!passes_label_on(user, function))
                return true;
            if (g_hash_table_add(seen, user))
                g_ptr_array_add(pending, user);
        }
    }
    return false;
}

static void check_constant(Check *check, LLVMValueRef constant) {
    if (LLVMIsABlockAddress(constant) || LLVMIsAConstantInt(constant) ||
        !g_hash_table_add(check->seen, constant))
        return;
    if (!LLVMIsAGlobalValue(constant)) {
        for (int i = 0; i < LLVMGetNumOperands(constant); i++)
            check_constant(check, LLVMGetOperand(constant, i));
        return;
    }

    PfxSymbol *symbol = g_hash_table_lookup(check->symbol_of, constant);
    if (!symbol || (symbol->is_library_function && !symbol->function))
        return;
    if (pfx_symbol_has_address(symbol))
        return;
    else if (pfx_is_known_constant(constant))
        check_constant(check, LLVMGetInitializer(constant));
    else if (symbol->function)
        g_ptr_array_add(check->function->needs, symbol);
    else if (symbol->has_effects && LLVMIsAFunction(constant) &&
             !pfx_llvm_is_address_taken(constant))
        check->has_removed_call = true;
    else
        block(check, missing_symbol);
}

/* New code may use more of the CPU than old code, and then passes wide vectors differently. */
static void check_signature(Check *check, LLVMTypeRef signature) {
    unsigned count = LLVMCountParamTypes(signature);
    g_autofree LLVMTypeRef *types = g_new(LLVMTypeRef, count + 1);

    LLVMGetParamTypes(signature, types);
    types[count] = LLVMGetReturnType(signature);
    for (unsigned i = 0; i <= count; i++)
        if (LLVMGetTypeKind(types[i]) == LLVMVectorTypeKind &&
            LLVMSizeOfTypeInBits(check->layout, types[i]) > 128)
            block(check, "it passes wide vectors by value");
}

/* Barriers, alignment and hints define no symbols and do not care where they are. */
static bool is_harmless_assembly(LLVMValueRef assembly) {
    size_t length;
    const char *text = LLVMGetInlineAsmAsmString(assembly, &length);
    g_autofree char *code = g_strndup(text, length);

    return g_regex_match_simple("^([\\s;]|nop|pause|rep|[lms]fence|cpuid|\\.p2align +[0-6])*$",
                                code, G_REGEX_DOLLAR_ENDONLY, 0);
}

static void check_call(Check *check, LLVMValueRef call) {
    LLVMValueRef callee = LLVMGetCalledValue(call);

    if (LLVMIsAInlineAsm(callee) && !is_harmless_assembly(callee))
        block(check, "it has inline assembly");
    else if (!LLVMIsAInlineAsm(callee) && !pfx_ir_calls(call, "llvm."))
        check_signature(check, LLVMGetCalledFunctionType(call));
    check->asks_optimiser |=
        pfx_ir_calls(call, "llvm.is.constant") || pfx_ir_calls(call, "llvm.objectsize");
    if (LLVMIsAFunction(callee) && pfx_ir_has_attribute(callee, "returns_twice"))
        block(check, "it calls setjmp or vfork");
    if (pfx_ir_calls_dynamic_linker(call))
        block(check, "it calls the dynamic linker, which looks at its caller");
    for (size_t i = 0; i < G_N_ELEMENTS(blocking_callees); i++)
        if (pfx_ir_calls(call, blocking_callees[i].prefix))
            block(check, blocking_callees[i].reason);
}

static void check_instruction(Check *check, LLVMValueRef instruction) {
    if (LLVMIsACallBrInst(instruction))
        block(check, "it has inline assembly");
    if (pfx_ir_is_call(instruction))
        check_call(check, instruction);
    if (LLVMCanValueUseFastMathFlags(instruction) &&
        LLVMGetFastMathFlags(instruction) != LLVMFastMathNone &&
        !pfx_ir_calls(instruction, "llvm.x86."))
        block(check, "its floating-point results depend on the optimiser (-ffast-math)");
    for (int i = 0; i < LLVMGetNumOperands(instruction); i++)
        if (LLVMIsAConstant(LLVMGetOperand(instruction, i)))
            check_constant(check, LLVMGetOperand(instruction, i));
}

void pfx_check_function(PfxFunction *function, LLVMValueRef body, GHashTable *symbol_of) {
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    Check check = { function, symbol_of, seen,
                    .layout = LLVMGetModuleDataLayout(LLVMGetGlobalParent(body)) };
    const char *section = LLVMGetSection(body);

    for (size_t i = 0; i < G_N_ELEMENTS(blocking_attributes); i++)
        if (pfx_ir_has_attribute(body, blocking_attributes[i].attribute))
            block(&check, blocking_attributes[i].reason);
    if (pfx_symbol_has_address(function->symbol) && !function->symbol->is_emitted)
        block(&check, "the code that runs is in a library, or was built without the plugin");
    if (section && *section)
        block(&check, "it has a section of its own");
    if (LLVMHasPrefixData(body) || LLVMHasPrologueData(body))
        block(&check, "it has data at its entry");
    if (labels_escape(body))
        block(&check, "it stores or passes on the addresses of its labels");
    check_signature(&check, LLVMGlobalGetValueType(body));
    if (LLVMHasPersonalityFn(body) && LLVMIsAGlobalValue(LLVMGetPersonalityFn(body)))
        check_constant(&check, LLVMGetPersonalityFn(body));
    PFX_EACH_BLOCK(basic_block, body)
        PFX_EACH_INSTRUCTION(instruction, basic_block)
            check_instruction(&check, instruction);
    /* The optimiser removes a call with effects only by proving that it is never made, and
     * the proof holds for new code too, unless it rested on what the optimiser happened to know. */
    if (check.has_removed_call && check.asks_optimiser)
        block(&check, missing_symbol);
}

static bool has_every_address(LLVMValueRef constant, GHashTable *symbol_of) {
    if (LLVMIsAGlobalValue(constant)) {
        const PfxSymbol *symbol = g_hash_table_lookup(symbol_of, constant);

        return symbol && pfx_symbol_has_address(symbol);
    }
    for (int i = 0; !LLVMIsABlockAddress(constant) && i < LLVMGetNumOperands(constant); i++)
        if (!has_every_address(LLVMGetOperand(constant, i), symbol_of))
            return false;
    return true;
}

void pfx_check_constants(LLVMModuleRef ir, GHashTable *symbol_of) {
    for (LLVMValueRef at = LLVMGetFirstGlobal(ir); at; at = LLVMGetNextGlobal(at)) {
        PfxSymbol *symbol = g_hash_table_lookup(symbol_of, at);

        if (symbol && pfx_symbol_has_address(symbol) && pfx_is_known_constant(at))
            symbol->is_opaque |= !has_every_address(LLVMGetInitializer(at), symbol_of);
    }
}

void pfx_spread_blockers(PfxCatalog *catalog) {
    for (bool changed = true; changed;) {
        changed = false;
        for (guint i = 0; i < catalog->functions->len; i++) {
            PfxFunction *function = catalog->functions->pdata[i];

            for (guint j = 0; !function->blocker && j < function->needs->len; j++) {
                const PfxSymbol *needed = function->needs->pdata[j];

                /* The callee was inlined here, so its reason is this function's too. */
                function->blocker = needed->function->blocker;
                changed |= function->blocker != NULL;
            }
        }
    }
}
