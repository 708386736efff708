#include "jit/hints.h"

enum { LARGE_CONSTANT = 256 };

static uint32_t hint_if(bool holds, PfxHint hint) {
    return (uint32_t)holds << hint;
}

static LLVMValueRef condition_of(LLVMValueRef terminator) {
    if (LLVMIsASwitchInst(terminator))
        return LLVMGetOperand(terminator, 0);
    if (!LLVMIsABranchInst(terminator) || !LLVMIsConditional(terminator))
        return NULL;
    return LLVMGetCondition(terminator);
}

static uint32_t hints_from_tested(LLVMValueRef value) {
    while (LLVMIsACastInst(value) && LLVMGetOperand(value, 0) != value)
        value = LLVMGetOperand(value, 0);
    LLVMTypeRef type = LLVMTypeOf(value);
    LLVMTypeKind kind = LLVMGetTypeKind(type);
    bool is_global = LLVMIsALoadInst(value) && LLVMIsAConstant(LLVMGetOperand(value, 0));

    return hint_if(kind == LLVMPointerTypeKind, PFX_HINT_TESTS_POINTER) |
           hint_if(kind == LLVMFloatTypeKind || kind == LLVMDoubleTypeKind, PFX_HINT_TESTS_FLOAT) |
           hint_if(kind == LLVMIntegerTypeKind && LLVMGetIntTypeWidth(type) == 8,
                   PFX_HINT_TESTS_BYTE) |
           hint_if(LLVMGetInstructionOpcode(value) == LLVMAnd, PFX_HINT_TESTS_BITS) |
           hint_if(pfx_ir_is_call(value), PFX_HINT_TESTS_RESULT) |
           hint_if(LLVMIsALoadInst(value) && !is_global, PFX_HINT_TESTS_FIELD) |
           hint_if(is_global, PFX_HINT_TESTS_GLOBAL) |
           hint_if(LLVMIsAArgument(value), PFX_HINT_TESTS_ARGUMENT) |
           hint_if(LLVMIsAPHINode(value), PFX_HINT_TESTS_PHI);
}

static uint32_t hints_from_bound(LLVMValueRef bound) {
    bool is_number = LLVMIsAConstantInt(bound) && LLVMGetIntTypeWidth(LLVMTypeOf(bound)) <= 64;
    long long number = is_number ? LLVMConstIntGetSExtValue(bound) : 0;

    if (!LLVMIsAConstant(bound))
        return 0;
    return hint_if(true, LLVMIsNull(bound) ? PFX_HINT_TESTS_ZERO : PFX_HINT_TESTS_CONSTANT) |
           hint_if(number < 0, PFX_HINT_TESTS_NEGATIVE) |
           hint_if(number >= LARGE_CONSTANT, PFX_HINT_TESTS_LARGE);
}

static uint32_t hints_from_choice(LLVMValueRef terminator) {
    LLVMValueRef condition = condition_of(terminator);
    uint32_t hints = hint_if(LLVMIsASwitchInst(terminator) || LLVMIsAIndirectBrInst(terminator),
                             PFX_HINT_SWITCHES);

    if (LLVMIsACmpInst(condition))
        return hints | hints_from_tested(LLVMGetOperand(condition, 0)) |
               hints_from_bound(LLVMGetOperand(condition, 1));
    return condition ? hints | hints_from_tested(condition) : hints;
}

static bool has_any(const char *name, const char *const *words) {
    for (; *words; words++)
        if (strcasestr(name, *words))
            return true;
    return false;
}

static bool is_text(LLVMValueRef value) {
    LLVMValueRef contents = LLVMIsAGlobalVariable(value) ? LLVMGetInitializer(value) : NULL;

    return LLVMIsAConstantDataArray(contents) && LLVMIsConstantString(contents);
}

static uint32_t hints_from_call(LLVMValueRef call) {
    static const char *const errors[] = { "err",   "fail",  "throw",   "warn", "fatal",
                                          "abort", "panic", "corrupt", NULL };
    static const char *const allocations[] = { "alloc", "grow", "resize", "_Znw", "expand", NULL };
    const char *name = pfx_ir_name(LLVMGetCalledValue(call));
    uint32_t hints = hint_if(has_any(name, errors), PFX_HINT_REPORTS_ERROR) |
                     hint_if(has_any(name, allocations), PFX_HINT_ALLOCATES);

    for (unsigned i = 0; i < LLVMGetNumArgOperands(call); i++)
        hints |= hint_if(is_text(LLVMGetOperand(call, i)), PFX_HINT_PASSES_TEXT);
    return hints;
}

/* The function's result, if this block decides it. */
static LLVMValueRef result_of(LLVMBasicBlockRef block) {
    enum { MAX_INCOMING = 64 }; /* Keeps the search from being quadratic. */
    LLVMValueRef end = LLVMGetBasicBlockTerminator(block);

    if (LLVMGetNumSuccessors(end) == 1)
        end = LLVMGetBasicBlockTerminator(LLVMGetSuccessor(end, 0));
    if (!LLVMIsAReturnInst(end) || LLVMGetNumOperands(end) == 0)
        return NULL;
    LLVMValueRef result = LLVMGetOperand(end, 0);
    for (unsigned i = 0; LLVMIsAPHINode(result) && i < MIN(LLVMCountIncoming(result), MAX_INCOMING);
         i++)
        if (LLVMGetIncomingBlock(result, i) == block)
            return LLVMGetIncomingValue(result, i);
    return result;
}

uint32_t pfx_block_hints(LLVMBasicBlockRef block) {
    uint32_t hints = hints_from_choice(LLVMGetBasicBlockTerminator(block));
    LLVMValueRef result = result_of(block);

    if (LLVMIsAConstant(result))
        hints |=
            hint_if(true, LLVMIsNull(result) ? PFX_HINT_YIELDS_ZERO : PFX_HINT_YIELDS_CONSTANT);
    PFX_EACH_INSTRUCTION(at, block) {
        if (pfx_ir_is_call(at) && !pfx_ir_calls(at, "llvm."))
            hints |= hints_from_call(at);
        hints |= hint_if(LLVMIsALandingPadInst(at), PFX_HINT_CATCHES) |
                 hint_if(LLVMIsAStoreInst(at) && LLVMIsAConstant(LLVMGetOperand(at, 0)),
                         PFX_HINT_STORES_CONSTANT);
    }
    return hints;
}

/* Opposite hints are neighbours, and this returns the one for a condition that is true. */
static PfxHint outcome_of(LLVMValueRef condition) {
    switch (LLVMGetICmpPredicate(condition)) {
    case LLVMIntEQ:
        return PFX_HINT_IF_EQUAL;
    case LLVMIntNE:
        return PFX_HINT_IF_UNEQUAL;
    case LLVMIntULT:
    case LLVMIntULE:
    case LLVMIntSLT:
    case LLVMIntSLE:
        return PFX_HINT_IF_LESS;
    case LLVMIntUGT:
    case LLVMIntUGE:
    case LLVMIntSGT:
    case LLVMIntSGE:
        return PFX_HINT_IF_GREATER;
    default:
        return PFX_HINT_IF_TRUE;
    }
}

uint32_t pfx_successor_hints(LLVMValueRef terminator, unsigned index) {
    G_STATIC_ASSERT(PFX_HINT_IF_EQUAL % 2 == 0 && PFX_HINTS <= 32);
    LLVMValueRef condition = condition_of(terminator);

    if (LLVMIsASwitchInst(terminator))
        return hint_if(true, index == 0 ? PFX_HINT_IS_DEFAULT : PFX_HINT_IS_CASE);
    return condition ? hint_if(true, outcome_of(condition) ^ index) : 0;
}
