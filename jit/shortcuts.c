#include "jit/shortcuts.h"

#include "jit/graphs.h"
#include "jit/remainder.h"
#include "proto/layout.h"

PFX_EMBED(remainder_runtime, PFX_EMBEDDED);

#define WRAPPER "__wrap_" /* As the linker's --wrap has it. */

enum { WORD = sizeof(uint64_t), MAX_SIZES = 4, MIN_COPIES = 1000 };

/* Of a site's copies: the share of one size, and of all that are chosen. */
static const double MIN_SHARE = 0.05, MIN_TOTAL_SHARE = 0.7;

static bool is_remainder(LLVMValueRef instruction, LLVMValueRef library_fmod) {
    static const char nobuiltin[] = "nobuiltin";

    if (LLVMGetTypeKind(LLVMTypeOf(instruction)) != LLVMDoubleTypeKind)
        return false;
    if (LLVMGetInstructionOpcode(instruction) == LLVMFRem)
        return true;
    return LLVMIsACallInst(instruction) && LLVMGetCalledValue(instruction) == library_fmod &&
           LLVMGetCalledFunctionType(instruction) == LLVMGlobalGetValueType(library_fmod) &&
           !LLVMGetCallSiteEnumAttribute(
               instruction, LLVMAttributeFunctionIndex,
               LLVMGetEnumAttributeKindForName(nobuiltin, sizeof nobuiltin - 1));
}

static bool shortcut_remainders(LLVMModuleRef module) {
    LLVMTypeRef number = LLVMDoubleTypeInContext(LLVMGetModuleContext(module));
    LLVMTypeRef type = LLVMFunctionType(number, (LLVMTypeRef[]){ number, number }, 2, false);
    LLVMValueRef shortcut = LLVMAddFunction(module, "profix_fmod", type);
    LLVMValueRef library_fmod = LLVMGetNamedFunction(module, "fmod");
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));

    PFX_EACH_FUNCTION(function, module)
        PFX_EACH_BLOCK(block, function)
            for (LLVMValueRef at = LLVMGetFirstInstruction(block), next; at; at = next) {
                next = LLVMGetNextInstruction(at);
                if (!is_remainder(at, library_fmod) || pfx_ir_has_attribute(function, "strictfp"))
                    continue;
                LLVMValueRef operands[] = { LLVMGetOperand(at, 0), LLVMGetOperand(at, 1) };

                LLVMPositionBuilderBefore(builder, at);
                LLVMReplaceAllUsesWith(at,
                                       LLVMBuildCall2(builder, type, shortcut, operands, 2, ""));
                LLVMInstructionEraseFromParent(at);
            }
    LLVMDisposeBuilder(builder);
    return LLVMGetFirstUse(shortcut) != NULL;
}

/* A process notices only the definitions that the dynamic linker sees. */
static bool is_standard(const PfxCatalog *catalog, const char *name) {
    const GArray *functions = pfx_binary_functions(catalog->binary);

    for (guint i = 0; i < functions->len; i++) {
        const char *own = g_array_index(functions, PfxElfSymbol, i).name;

        if (g_str_equal(own + (g_str_has_prefix(own, WRAPPER) ? strlen(WRAPPER) : 0), name))
            return false;
    }
    return !catalog->libc_is_overridden;
}

bool pfx_shortcuts_begin(const PfxCatalog *catalog, LLVMModuleRef module, Pfx__Object *object) {
    static const char *const sized[] = { "memcpy", "memmove", "memset", "memcmp", "bcmp" };

    for (size_t i = 0; i < G_N_ELEMENTS(sized); i++)
        if (!is_standard(catalog, sized[i]))
            return false;
    for (size_t i = 0; i < G_N_ELEMENTS(sized); i++)
        PFX_APPEND(object, bypassed, g_strdup(sized[i]));
    if (!is_standard(catalog, "fmod") || !shortcut_remainders(module))
        return false;
    PFX_APPEND(object, bypassed, g_strdup("fmod"));
    return true;
}

LLVMModuleRef pfx_shortcuts_runtime(PfxSession *session, GError **error) {
    return pfx_load_runtime(session, remainder_runtime, remainder_runtime_end, error);
}

/* Volatile keeps the words apart. A structure is mostly copied just after some of its fields were
 * set, and a load that spans several pending stores waits for them all to reach the cache. */
static void copy_words(LLVMBuilderRef builder, LLVMValueRef to, LLVMValueRef from, uint64_t size,
                       LLVMTypeRef word) {
    for (uint64_t i = 0; i < size / WORD; i++) {
        LLVMValueRef index = LLVMConstInt(word, i, false);
        LLVMValueRef load =
            LLVMBuildLoad2(builder, word, LLVMBuildGEP2(builder, word, from, &index, 1, ""), "");
        LLVMValueRef store =
            LLVMBuildStore(builder, load, LLVMBuildGEP2(builder, word, to, &index, 1, ""));

        LLVMSetVolatile(load, true);
        LLVMSetVolatile(store, true);
        LLVMSetAlignment(load, 1);
        LLVMSetAlignment(store, 1);
    }
}

/* Programs get away with overlaps even in memcpy(), so those stay with the library. */
static void add_copy_of_size(LLVMBuilderRef builder, LLVMValueRef call, PfxSeenValue seen,
                             uint64_t others) {
    LLVMValueRef to = LLVMGetOperand(call, 0), from = LLVMGetOperand(call, 1);
    LLVMTypeRef word = LLVMTypeOf(LLVMGetOperand(call, 2));
    LLVMValueRef size = LLVMConstInt(word, seen.value, false);

    LLVMPositionBuilderBefore(builder, call);
    LLVMValueRef distance = LLVMBuildSub(builder, LLVMBuildPtrToInt(builder, to, word, ""),
                                         LLVMBuildPtrToInt(builder, from, word, ""), "");
    LLVMValueRef applies = LLVMBuildSelect(
        builder, LLVMBuildICmp(builder, LLVMIntEQ, LLVMGetOperand(call, 2), size, ""),
        LLVMBuildICmp(builder, LLVMIntUGE, distance, size, ""),
        LLVMConstNull(LLVMInt1TypeInContext(LLVMGetTypeContext(word))), "");

    LLVMPositionBuilderBefore(builder, pfx_llvm_add_bypass(call, applies, seen.count, others));
    copy_words(builder, to, from, seen.value, word);
}

static void forget_sizes(LLVMValueRef call) {
    LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(call));

    LLVMSetMetadata(call, LLVMGetMDKindIDInContext(context, "prof", strlen("prof")), NULL);
}

static void shortcut_copy(LLVMBuilderRef builder, LLVMValueRef call) {
    PfxSeenValue sizes[MAX_SIZES];
    uint64_t total = 0, covered = 0;
    size_t seen = pfx_llvm_seen_values(call, PFX_SITE_SIZE, sizes, MAX_SIZES, &total), chosen = 0;

    for (size_t i = 0; i < seen; i++)
        if (pfx_is_few_words(sizes[i].value) &&
            (double)sizes[i].count >= MIN_SHARE * (double)total) {
            covered += sizes[i].count;
            sizes[chosen++] = sizes[i];
        }
    if (covered < MIN_COPIES || (double)covered < MIN_TOTAL_SHARE * (double)total)
        return;
    for (size_t i = 0; i < chosen; i++)
        add_copy_of_size(builder, call, sizes[i], total -= MIN(sizes[i].count, total));
    forget_sizes(call);
}

static bool is_copy_of_any_size(LLVMValueRef instruction) {
    return (pfx_ir_calls(instruction, "llvm.memcpy.p0.p0.i64") ||
            pfx_ir_calls(instruction, "llvm.memmove.p0.p0.i64")) &&
           !LLVMIsConstant(LLVMGetOperand(instruction, 2));
}

static void shortcut_copies(LLVMModuleRef module) {
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));
    g_autoptr(GPtrArray) copies = g_ptr_array_new();

    PFX_EACH_FUNCTION(function, module)
        PFX_EACH_BLOCK(block, function)
            PFX_EACH_INSTRUCTION(at, block)
                if (is_copy_of_any_size(at))
                    g_ptr_array_add(copies, at);
                else if (pfx_ir_calls(at, "memcmp")) /* Inlined, it has only the library's sign. */
                    forget_sizes(at);
    for (guint i = 0; i < copies->len; i++)
        shortcut_copy(builder, copies->pdata[i]);
    LLVMDisposeBuilder(builder);
}

bool pfx_shortcuts_finish(PfxSession *session, LLVMModuleRef module, LLVMTargetMachineRef machine,
                          const Pfx__Object *object, GError **error) {
    if (object->n_bypassed == 0)
        return true;
    shortcut_copies(module);
    return pfx_run_passes(session, module, "pgo-memop-opt", machine, error);
}
