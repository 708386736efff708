/* Loading embedded modules and running passes on them, with LLVM's errors as GErrors. */
#pragma once

#include "jit/catalog.h"

#include <llvm-c/Error.h>
#include <llvm-c/TargetMachine.h>

/* Owns an LLVM context, and so every module loaded into it. */
typedef struct {
    LLVMContextRef context;
    char *first_error;
} PfxSession;

PfxSession *pfx_session_new(void);
void pfx_session_free(PfxSession *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxSession, pfx_session_free)

/* Returns false if LLVM has reported an error, or if @failed. */
bool pfx_session_check(const PfxSession *session, bool failed, const char *what, GError **error);

/* Function bodies are read on demand; see pfx_llvm_materialize(). */
LLVMModuleRef pfx_module_load(PfxSession *session, const PfxModule *module, GError **error);

/* Loads bitcode that is built into the worker. */
LLVMModuleRef pfx_load_runtime(PfxSession *session, const char *start, const char *end,
                               GError **error);

/* The function whose chosen body is symbol @number of @module, or NULL. */
PfxFunction *pfx_module_function(const PfxModule *module, size_t number);

/* @machine may be NULL for passes that ask nothing of the target. */
bool pfx_run_passes(PfxSession *session, LLVMModuleRef module, const char *passes,
                    LLVMTargetMachineRef machine, GError **error);

/* Takes over @failure, which may be NULL for success. */
bool pfx_llvm_succeeded(LLVMErrorRef failure, GError **error);
