/* Decides which functions can be recompiled without changing what the program does. */
#pragma once

#include "jit/catalog.h"

/* Sets the function's blocker and needs. @symbol_of maps the module's globals to PfxSymbols. */
void pfx_check_function(PfxFunction *function, LLVMValueRef body, GHashTable *symbol_of);

/* Makes a constant opaque if a load from it could fold to a symbol that has no slot. New code would
 * get a copy of that, at another address. */
void pfx_check_constants(LLVMModuleRef ir, GHashTable *symbol_of);

/* Blocks the functions that need a private copy of a blocked one. */
void pfx_spread_blockers(PfxCatalog *catalog);

/* Whether new code may rely on the variable's initialiser. */
bool pfx_is_known_constant(LLVMValueRef global);

/* A function whose labels the constant holds, or NULL. */
LLVMValueRef pfx_label_owner(LLVMValueRef constant);
