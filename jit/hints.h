/* What the IR hints about the odds of its branches, as PfxHint bits. */
#pragma once

#include "jit/ir.h"
#include "profile/graph.h"

uint32_t pfx_block_hints(LLVMBasicBlockRef block);

/* For the block that is successor number @index of @terminator. */
uint32_t pfx_successor_hints(LLVMValueRef terminator, unsigned index);
