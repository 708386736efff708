/* Quicker ways to the same result, for the usual arguments of calls into the C library. */
#pragma once

#include "jit/modules.h"

/* Before the optimiser: sends calls of fmod() to a function that the returned module defines. */
LLVMModuleRef pfx_shortcut_remainders(PfxSession *session, LLVMModuleRef module, GError **error);

/* After it: copies a few whole words, where the profile expects that many, one word at a time. */
void pfx_shortcut_copies(LLVMModuleRef module);
