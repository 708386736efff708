#include "jit/modules.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <zstd.h>

enum { MAX_BITCODE_BYTES = 512 << 20 };

static void on_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *data) {
    PfxSession *session = data;

    if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError || session->first_error)
        return;
    session->first_error = LLVMGetDiagInfoDescription(diagnostic);
}

PfxSession *pfx_session_new(void) {
    PfxSession *session = g_new0(PfxSession, 1);

    session->context = LLVMContextCreate();
    LLVMContextSetDiscardValueNames(session->context, true);
    LLVMContextSetDiagnosticHandler(session->context, on_diagnostic, session);
    return session;
}

void pfx_session_free(PfxSession *session) {
    LLVMContextDispose(session->context);
    LLVMDisposeMessage(session->first_error);
    g_free(session);
}

bool pfx_session_check(const PfxSession *session, bool failed, const char *what, GError **error) {
    if (session->first_error)
        return pfx_fail(error, "%s: %s", what, session->first_error);
    return !failed || pfx_fail(error, "%s", what);
}

bool pfx_llvm_succeeded(LLVMErrorRef failure, GError **error) {
    if (!failure)
        return true;
    char *message = LLVMGetErrorMessage(failure);
    pfx_fail(error, "%s", message);
    LLVMDisposeErrorMessage(message);
    return false;
}

LLVMModuleRef pfx_module_load(PfxSession *session, const PfxModule *module, GError **error) {
    uint64_t size = ZSTD_getFrameContentSize(module->compressed, module->compressed_size);
    g_autofree char *bitcode = size <= MAX_BITCODE_BYTES ? g_malloc(size) : NULL;
    LLVMModuleRef ir = NULL;

    if (!bitcode ||
        ZSTD_decompress(bitcode, size, module->compressed, module->compressed_size) != size) {
        pfx_fail(error, "its embedded IR is damaged, or a module is over %d MiB",
                 MAX_BITCODE_BYTES >> 20);
        return NULL;
    }
    bool failed = LLVMGetBitcodeModuleInContext2(
        session->context, LLVMCreateMemoryBufferWithMemoryRangeCopy(bitcode, size, ""), &ir);
    return pfx_session_check(session, failed, "its embedded IR is damaged", error) ? ir : NULL;
}

PfxFunction *pfx_module_function(const PfxModule *module, size_t number) {
    const PfxSymbol *symbol = module->symbols->pdata[number];
    uint64_t id = (uint64_t)module->number << 32 | number;

    return symbol && symbol->function && symbol->function->id == id ? symbol->function : NULL;
}

LLVMModuleRef pfx_load_runtime(PfxSession *session, const char *start, const char *end,
                               GError **error) {
    LLVMMemoryBufferRef bitcode =
        LLVMCreateMemoryBufferWithMemoryRange(start, end - start, "", false);
    LLVMModuleRef runtime = NULL;
    bool failed = LLVMParseBitcodeInContext2(session->context, bitcode, &runtime);

    LLVMDisposeMemoryBuffer(bitcode);
    return pfx_session_check(session, failed, "cannot load our own IR", error) ? runtime : NULL;
}

bool pfx_run_passes(PfxSession *session, LLVMModuleRef module, const char *passes,
                    LLVMTargetMachineRef machine, GError **error) {
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();

    LLVMPassBuilderOptionsSetSLPVectorization(options, true); /* As clang does at -O2. */
    LLVMErrorRef failure = LLVMRunPasses(module, passes, machine, options);
    LLVMDisposePassBuilderOptions(options);
    return pfx_llvm_succeeded(failure, error) &&
           pfx_session_check(session, false, "LLVM's passes failed", error);
}
