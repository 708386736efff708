/* Sums sampled instructions up into the PfxBlockSamples of the blocks that they came from. */
#pragma once

#include "jit/catalog.h"

/* Where in the IR an instruction came from. */
typedef struct {
    const PfxPlace *place; /* The first of a list. */
    uint64_t copy;         /* Tells apart the calls through which that code was inlined. */
    float repeats;         /* The executions that one pass through unrolled code stands for. */
} PfxSite;

typedef struct PfxTally PfxTally;

PfxTally *pfx_tally_new(void);
void pfx_tally_free(PfxTally *tally);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxTally, pfx_tally_free)

/* Instructions come in order, and a flush follows each machine function. Without @is_certain, the
 * site is only a neighbour's. */
void pfx_tally_own(PfxTally *tally, const PfxSite *site, const PfxInstruction *instruction,
                   bool is_certain);
void pfx_tally_inlined(PfxTally *tally, const PfxSite *call, const PfxInstruction *instruction);
void pfx_tally_flush(PfxTally *tally);

/* Tells calls about their callees and entries about their callers, once all samples are in. */
void pfx_tally_calls(const PfxCatalog *catalog);
