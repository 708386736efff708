/* From a linked module to an object file for this machine's CPU. */
#pragma once

#include "jit/modules.h"

typedef enum { PFX_RECIPE_COUNTING, PFX_RECIPE_OPTIMISED, PFX_RECIPE_PLAIN } PfxRecipe;

void pfx_codegen_init(void);

bool pfx_generate_code(PfxSession *session, LLVMModuleRef module, PfxRecipe recipe,
                       Pfx__Object *object, GError **error);
