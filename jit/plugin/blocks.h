/* Writes the blocks of slots that jit/record.h describes. */
#pragma once

#include "jit/ir.h"
#include "jit/record.h"

typedef struct {
    LLVMValueRef global; /* NULL if the optimiser removed or changed it. */
    bool is_shared_data; /* A mutable variable that the snapshot defines and uses. */
} PfxSurvivor;

/* @survivors is indexed by symbol number. */
void pfx_add_blocks(LLVMModuleRef module, PfxRecordKey key, const PfxSurvivor *survivors,
                    size_t count);
