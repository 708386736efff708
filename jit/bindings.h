/* What the linkers made of a binary's definitions. Another binary, such as one in LD_PRELOAD, can
 * put its own in the place of those that a library exports. */
#pragma once

#include "jit/catalog.h"

/* Finds each function's body and entry, and lists the catalog's bindings. @request may be NULL. */
void pfx_bind_symbols(PfxCatalog *catalog, const PfxBinary *binary, const Pfx__Compile *request);

/* The compiler may have built an interposed definition into any of its users, or not. New code
 * cannot know which, so these are blocked. @symbol_of maps the globals of @ir to PfxSymbols. */
void pfx_block_users_of_interposed(const PfxCatalog *catalog, LLVMModuleRef ir,
                                   GHashTable *symbol_of);
