/* Fits the optimiser's settings to what each hot function does. */
#pragma once

#include "jit/modules.h"

/* For a @module with a profile, before the common passes. Names the recipes used in @object. */
bool pfx_apply_recipes(LLVMModuleRef module, LLVMTargetMachineRef machine, Pfx__Object *object,
                       GError **error);
