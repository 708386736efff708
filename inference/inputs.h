/* The GNN's input. Training reads the same numbers through `profixctl export --format features`. */
#pragma once

#include "profile/graph.h"

enum { PFX_FEATURES = PFX_OP_KINDS + 18 };

/* Returns one row of PFX_FEATURES for each block. */
float *pfx_features(const PfxGraph *graph, const PfxBlockSamples *samples);

/* A function's own samples, and never quite 0. The model predicts executions per nanosecond of
 * the time that these stand for. */
double pfx_sample_mass(const PfxGraph *graph, const PfxBlockSamples *samples);
