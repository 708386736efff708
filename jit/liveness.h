/* What a call holds at a loop's header. An escape and its continuation each work this out from the
 * same IR, and so agree on the arguments between them. */
#pragma once

#include "jit/labels.h"

typedef struct {
    LLVMBasicBlockRef header;
    GPtrArray *passed;  /* The header's phis, then the other arguments in the order of the code. */
    GPtrArray *rebuilt; /* Cheaper to compute again from those than to hold in a register. */
    GPtrArray *unused_locals; /* Allocas that hold nothing yet, so a new frame can have its own. */
    GPtrArray *pinned_locals; /* Passed although they hold nothing, as a pointer to them is. */
} PfxLiveValues;

/* One PfxLiveValues for each of @headers, which are different blocks of @function. */
GPtrArray *pfx_live_values(LLVMValueRef function, const GPtrArray *headers);

/* Of a function that takes the passed values and returns what their function does. */
LLVMTypeRef pfx_continuation_type(const PfxLiveValues *live, const PfxLabels *labels);

/* Each block with an edge to @block, once. */
GPtrArray *pfx_predecessors(LLVMBasicBlockRef block);

void pfx_erase_lifetime_markers(LLVMValueRef local);
