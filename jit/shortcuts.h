/* Quicker ways to the same result, for the usual arguments of calls into the C library. */
#pragma once

#include "jit/modules.h"

/* Before the optimiser. Notes in @object what may be bypassed, and returns whether @module now
 * calls into pfx_shortcuts_runtime(). */
bool pfx_shortcuts_begin(const PfxCatalog *catalog, LLVMModuleRef module, Pfx__Object *object);
LLVMModuleRef pfx_shortcuts_runtime(PfxSession *session, GError **error);

/* After it, so that no size is guessed that inlining makes a constant. */
bool pfx_shortcuts_finish(PfxSession *session, LLVMModuleRef module, LLVMTargetMachineRef machine,
                          const Pfx__Object *object, GError **error);
