/* From a linked module to an object file for this machine's CPU. */
#pragma once

#include "jit/modules.h"

typedef enum { PFX_RECIPE_COUNTING, PFX_RECIPE_OPTIMISED, PFX_RECIPE_PLAIN } PfxRecipe;

/* The others describe how the original was built, and may conflict. Without the third, the inliner
 * leaves the debug information of a -g build invalid. */
#define PFX_KEPT_MODULE_FLAGS                                                                      \
    "Debug Info Version", "Dwarf Version", "debug-info-assignment-tracking",                       \
        "cf-protection-branch", "cf-protection-return"

void pfx_codegen_init(void);

bool pfx_generate_code(PfxSession *session, LLVMModuleRef module, PfxRecipe recipe,
                       Pfx__Object *object, GError **error);
