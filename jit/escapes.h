/* Gives the loops of generated code a way out, for calls that stay in code that nobody wants any
 * more. See PfxEscapes in proto/layout.h; jit/rescue.h makes the code that they go on in. */
#pragma once

#include "jit/modules.h"

/* Saves @module in @object, with its loops numbered, and then adds the escapes. This comes after
 * the IR passes, which so have a free hand. */
void pfx_add_escapes(LLVMModuleRef module, Pfx__Object *object);

LLVMModuleRef pfx_load_saved_module(PfxSession *session, const Pfx__Object *object, GError **error);

/* The number of the loop that @block of a saved module heads, or -1. */
int64_t pfx_escape_number(LLVMBasicBlockRef block);
