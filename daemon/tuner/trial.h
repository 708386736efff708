/* Judges whether new code does the same work in less CPU time, from pairs of short slices. */
#pragma once

#include "common/common.h"

enum { PFX_PAIRS_PER_ROUND = 60, PFX_SLICE_CPU_NS = 8000000 };

typedef enum { PFX_UNDECIDED, PFX_FASTER, PFX_NOT_FASTER, PFX_NO_WORK_SEEN } PfxVerdict;

typedef struct PfxTrial PfxTrial;

PfxTrial *pfx_trial_new(void);
void pfx_trial_free(PfxTrial *trial);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxTrial, pfx_trial_free)

/* Adds a round. Sets @cost to the new code's CPU time per unit of work relative to the old code's,
 * and @cost_error to its standard error; both are 0 while nothing can be said. */
PfxVerdict pfx_trial_add(PfxTrial *trial, const Pfx__Outcome *round, double *cost,
                         double *cost_error);
