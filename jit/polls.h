/* Chooses the edges on which generated code asks whether it should leave. */
#pragma once

#include "common/common.h"
#include "jit/ir.h"

typedef struct {
    LLVMBasicBlockRef from, header;
    double count; /* By the profile; 0 without one. */
    bool is_essential, is_chosen;
} PfxPoll;

/* The PfxPolls of each function lie together, and those of an outer loop before an inner one's.
 * They are on every cycle that may run for long, as far as the profile says that is cheap. */
GArray *pfx_choose_polls(LLVMModuleRef module);

bool pfx_can_split_edges_from(LLVMBasicBlockRef block);
bool pfx_is_landing_pad(LLVMBasicBlockRef block);
