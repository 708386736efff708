/* Spells out floating-point operations that another compile or another CPU would do otherwise. */
#pragma once

#include "jit/ir.h"

/* llvm.fmuladd rounds once or twice, as the CPU can, but once whenever the optimiser folds it. This
 * makes it twice in a function whose CPU cannot fuse. */
void pfx_fix_rounding(LLVMValueRef function);

/* Converting a negative number to unsigned is undefined, but programs rely on the wrapping that
 * plain x86-64 gives, and vector instructions do otherwise. */
void pfx_fix_conversions(LLVMValueRef function);
