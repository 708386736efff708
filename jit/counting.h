/* Turns clang's markers into code that counts every block, select and value. */
#pragma once

#include "jit/modules.h"

#define PFX_COUNTERS_SYMBOL "profix.counters"
#define PFX_COUNTING_FLAG "profix.counting" /* A byte of text: 1, and 0 in the quiet twin. */

/* Gives @function the next free counters of @object. */
void pfx_count_function(Pfx__Object *object, const PfxFunction *function, LLVMValueRef body);

/* The code that value sites call. */
LLVMModuleRef pfx_counting_runtime(PfxSession *session, GError **error);
