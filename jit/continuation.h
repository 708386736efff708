/* The rest of a call, as a function of its own. */
#pragma once

#include "jit/ir.h"

/* Adds a copy of the function of @header that an escape there can call, and returns it. */
LLVMValueRef pfx_add_continuation(LLVMBasicBlockRef header, const char *name);
