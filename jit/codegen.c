#include "jit/codegen.h"

#include "jit/arithmetic.h"
#include "jit/escapes.h"
#include "jit/recipes.h"
#include "jit/shortcuts.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>

/* Before inlining brings in locals, after which no call could be marked. */
#define MARK_TAIL_CALLS "function(tailcallelim),"

static const struct {
    const char *passes;
    LLVMCodeGenOptLevel level;
} recipes[] = {
    /* Runs for a hundredth of the time, so compile time matters more than speed. */
    [PFX_RECIPE_COUNTING] = { MARK_TAIL_CALLS
                              "always-inline,globaldce,cgscc(inline,function(sroa,early-cse,"
                              "instsimplify,simplifycfg)),function(lower-constant-intrinsics,"
                              "tailcallelim),elim-avail-extern,globaldce",
                              LLVMCodeGenLevelLess },
    [PFX_RECIPE_OPTIMISED] = { MARK_TAIL_CALLS "default<O2>", LLVMCodeGenLevelDefault },
    [PFX_RECIPE_PLAIN] = { "globaldce,default<O2>", LLVMCodeGenLevelDefault },
};

void pfx_codegen_init(void) {
    static const char *const options[] = {
        "profix-worker",
        "-icp-lto", /* Static functions have new names by then, and are found by their old ones. */
        /* Without these, LLVM 19 merges an interpreter's computed gotos into one jump. */
        "-tail-dup-pred-size=1000",
        "-tail-dup-succ-size=1000",
        "-enable-ext-tsp-block-placement",
        "-ext-tsp-apply-without-profile=false",
        "-pgso=false", /* A few bursts do not show that the rest is worth making small. */
        /* An inlined buffer stays on the stack for as long as its caller recurses. */
        "-inline-max-stacksize=128",
        "-recursive-inline-max-stacksize=16",
    };
    static bool done;

    if (done)
        return;
    done = true;
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    LLVMInitializeNativeAsmParser();
    LLVMParseCommandLineOptions(G_N_ELEMENTS(options), options, NULL);
}

static void target_host(LLVMValueRef function, const char *cpu, const char *host_features) {
    g_autofree char *features = pfx_ir_string_attribute(function, "target-features");

    /* These forbid registers or change the ABI, and the host's features would undo them. */
    if (strstr(features, "-sse,") || strstr(features, "-sse2") || strstr(features, "+soft-float") ||
        pfx_ir_has_attribute(function, "strictfp"))
        return;
    pfx_fix_conversions(function);
    /* AVX-512 converts to 64-bit unsigned differently too. The original's features come last, since
     * it may have that, or code for ones that this CPU lacks. */
    g_autofree char *both =
        g_strconcat(host_features, ",-avx512f", *features ? "," : "", features, NULL);
    LLVMAddTargetDependentFunctionAttr(function, "target-features", both);
    LLVMAddTargetDependentFunctionAttr(function, "tune-cpu", cpu);
}

static bool verify(LLVMModuleRef module, GError **error) {
    char *message = NULL;
    bool ok = !LLVMVerifyModule(module, LLVMReturnStatusAction, &message) ||
              pfx_fail(error, "the linked IR is invalid: %.200s", message);

    LLVMDisposeMessage(message);
    return ok;
}

static bool emit(PfxSession *session, LLVMTargetMachineRef machine, LLVMModuleRef module,
                 ProtobufCBinaryData *elf, GError **error) {
    LLVMMemoryBufferRef buffer;
    char *message = NULL;

    if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &message, &buffer)) {
        pfx_fail(error, "cannot generate code: %s", message);
        LLVMDisposeMessage(message);
        return false;
    }
    elf->len = LLVMGetBufferSize(buffer);
    elf->data = g_memdup2(LLVMGetBufferStart(buffer), elf->len);
    LLVMDisposeMemoryBuffer(buffer);
    return pfx_session_check(session, false, "cannot generate code", error);
}

bool pfx_generate_code(PfxSession *session, LLVMModuleRef module, PfxRecipe recipe,
                       Pfx__Object *object, GError **error) {
    g_autofree char *cpu = LLVMGetHostCPUName(), *features = LLVMGetHostCPUFeatures();
    g_autofree char *message = NULL;
    LLVMTargetRef target;

    if (LLVMGetTargetFromTriple(LLVMGetTarget(module), &target, &message))
        return pfx_fail(error, "%s", message);
    PFX_EACH_FUNCTION(function, module) {
        pfx_fix_rounding(function);
        if (recipe == PFX_RECIPE_OPTIMISED && !LLVMIsDeclaration(function))
            target_host(function, cpu, features);
    }

    LLVMTargetMachineRef machine =
        LLVMCreateTargetMachine(target, LLVMGetTarget(module), "", "", recipes[recipe].level,
                                LLVMRelocPIC, LLVMCodeModelSmall);
    bool ok =
        verify(module, error) &&
        (recipe != PFX_RECIPE_OPTIMISED || pfx_apply_recipes(module, machine, object, error)) &&
        pfx_run_passes(session, module, recipes[recipe].passes, machine, error) &&
        pfx_shortcuts_finish(session, module, machine, object, error);
    if (ok && recipe != PFX_RECIPE_PLAIN)
        pfx_add_escapes(module, object);
    ok = ok && verify(module, error) && emit(session, machine, module, &object->elf, error);
    LLVMDisposeTargetMachine(machine);
    return ok;
}
