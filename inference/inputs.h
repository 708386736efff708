/* The GNN's input. Training reads the same numbers through `profixctl export --format features`. */
#pragma once

#include "profile/structure.h"

enum { PFX_FEATURES = 122 };

/* Features come in groups, so that training can leave one out. */
typedef struct {
    const char *name;
    int size;
} PfxFeatureGroup;
extern const PfxFeatureGroup pfx_feature_groups[]; /* In order, until one has no name. */

typedef struct {
    const PfxGraph *graph;
    PfxStructure *structure;
    float *features; /* A row of PFX_FEATURES for each block. */
} PfxInput;

/* @bursts has a count for each block, or is NULL. */
PfxInput *pfx_input_new(const PfxGraph *graph, const PfxBlockSamples *samples,
                        const uint64_t *bursts);
void pfx_input_free(PfxInput *input);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxInput, pfx_input_free)
