#include "jit/codegen.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>

static const struct {
    const char *passes;
    LLVMCodeGenOptLevel level;
} recipes[] = {
    /* Runs for a hundredth of the time, so compile time matters more than speed. */
    [PFX_RECIPE_COUNTING] = { "always-inline,globaldce,cgscc(inline,function(sroa,early-cse,"
                              "instsimplify,simplifycfg)),function(lower-constant-intrinsics,"
                              "tailcallelim),elim-avail-extern,globaldce",
                              LLVMCodeGenLevelLess },
    [PFX_RECIPE_OPTIMISED] = { "default<O2>", LLVMCodeGenLevelDefault },
};

void pfx_codegen_init(void) {
    static const char *const options[] = {
        "profix-worker",
        "-icp-lto", /* Static functions have new names by then, and are found by their old ones. */
        /* Without these, LLVM 19 merges an interpreter's computed gotos into one jump. */
        "-tail-dup-pred-size=1000",
        "-tail-dup-succ-size=1000",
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

static char *string_attribute(LLVMValueRef function, const char *name) {
    LLVMAttributeRef attribute =
        LLVMGetStringAttributeAtIndex(function, LLVMAttributeFunctionIndex, name, strlen(name));
    unsigned length = 0;
    const char *value = attribute ? LLVMGetStringAttributeValue(attribute, &length) : "";

    return g_strndup(value, length);
}

/* llvm.fmuladd rounds once where the CPU can fuse, else twice. The original could not. */
static void split_multiply_adds(LLVMValueRef function) {
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetTypeContext(LLVMTypeOf(function)));

    PFX_EACH_BLOCK(block, function)
        for (LLVMValueRef at = LLVMGetFirstInstruction(block), next; at; at = next) {
            next = LLVMGetNextInstruction(at);
            if (!pfx_ir_calls(at, "llvm.fmuladd."))
                continue;
            LLVMPositionBuilderBefore(builder, at);
            LLVMValueRef product =
                LLVMBuildFMul(builder, LLVMGetOperand(at, 0), LLVMGetOperand(at, 1), "");
            LLVMReplaceAllUsesWith(at, LLVMBuildFAdd(builder, product, LLVMGetOperand(at, 2), ""));
            LLVMInstructionEraseFromParent(at);
        }
    LLVMDisposeBuilder(builder);
}

static void target_host(LLVMValueRef function, const char *cpu, const char *host_features) {
    g_autofree char *features = string_attribute(function, "target-features");

    /* These forbid registers or change the ABI, and the host's features would undo them. */
    if (strstr(features, "-sse,") || strstr(features, "-sse2") || strstr(features, "+soft-float") ||
        pfx_ir_has_attribute(function, "strictfp"))
        return;
    if (!strstr(features, "+fma"))
        split_multiply_adds(function);
    /* The original's come last: code for features that this CPU lacks is there but never runs. */
    g_autofree char *both = g_strconcat(host_features, *features ? "," : "", features, NULL);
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
                       ProtobufCBinaryData *elf, GError **error) {
    g_autofree char *cpu = LLVMGetHostCPUName(), *features = LLVMGetHostCPUFeatures();
    g_autofree char *message = NULL;
    LLVMTargetRef target;

    if (LLVMGetTargetFromTriple(LLVMGetTarget(module), &target, &message))
        return pfx_fail(error, "%s", message);
    PFX_EACH_FUNCTION(function, module)
        if (recipe == PFX_RECIPE_OPTIMISED && !LLVMIsDeclaration(function))
            target_host(function, cpu, features);

    LLVMTargetMachineRef machine =
        LLVMCreateTargetMachine(target, LLVMGetTarget(module), "", "", recipes[recipe].level,
                                LLVMRelocPIC, LLVMCodeModelSmall);
    bool ok = verify(module, error) &&
              pfx_run_passes(session, module, recipes[recipe].passes, machine, error) &&
              emit(session, machine, module, elf, error);
    LLVMDisposeTargetMachine(machine);
    return ok;
}
