#include "jit/arithmetic.h"

#include <stdlib.h>
#include <string.h>

/* Returns what takes the instruction's place, or NULL. */
typedef LLVMValueRef Rewrite(LLVMBuilderRef builder, LLVMValueRef instruction);

static void rewrite_unless(LLVMValueRef function, const char *feature, Rewrite *rewrite) {
    char *features = pfx_ir_string_attribute(function, "target-features");
    bool has_feature = strstr(features, feature);

    free(features);
    if (has_feature)
        return;
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetTypeContext(LLVMTypeOf(function)));
    PFX_EACH_BLOCK(block, function)
        for (LLVMValueRef at = LLVMGetFirstInstruction(block), next; at; at = next) {
            next = LLVMGetNextInstruction(at);
            LLVMPositionBuilderBefore(builder, at);
            LLVMValueRef replacement = rewrite(builder, at);
            if (replacement) {
                LLVMReplaceAllUsesWith(at, replacement);
                LLVMInstructionEraseFromParent(at);
            }
        }
    LLVMDisposeBuilder(builder);
}

static LLVMValueRef unfuse(LLVMBuilderRef builder, LLVMValueRef call) {
    if (!pfx_ir_calls(call, "llvm.fmuladd.") || LLVMGetFastMathFlags(call) != LLVMFastMathNone)
        return NULL;
    LLVMValueRef product =
        LLVMBuildFMul(builder, LLVMGetOperand(call, 0), LLVMGetOperand(call, 1), "");
    return LLVMBuildFAdd(builder, product, LLVMGetOperand(call, 2), "");
}

void pfx_fix_rounding(LLVMValueRef function) {
    rewrite_unless(function, "+fma", unfuse);
}

static LLVMValueRef wrap(LLVMBuilderRef builder, LLVMValueRef conversion) {
    LLVMTypeRef type = LLVMTypeOf(conversion);

    if (!LLVMIsAFPToUIInst(conversion) || LLVMGetTypeKind(type) != LLVMIntegerTypeKind ||
        LLVMGetIntTypeWidth(type) > 32)
        return NULL;
    LLVMValueRef wide = LLVMBuildFPToSI(builder, LLVMGetOperand(conversion, 0),
                                        LLVMInt64TypeInContext(LLVMGetTypeContext(type)), "");
    return LLVMBuildTrunc(builder, wide, type, "");
}

void pfx_fix_conversions(LLVMValueRef function) {
    rewrite_unless(function, "+avx512f", wrap);
}
