/* What a graph's shape alone says about its counts. */
#pragma once

#include "profile/graph.h"

/* Each array has an item for each block. */
typedef struct {
    uint32_t *order;     /* Reverse post-order, and then the unreachable blocks. */
    uint32_t *dominator; /* Immediate, by forward edges; itself if it has none. */
    uint32_t *leader;    /* The first in @order of the blocks that must run equally often. */
    bool *is_doomed;     /* It leads only to a throw or an abort, which leaders take as never. */
} PfxStructure;

PfxStructure *pfx_structure_of(const PfxGraph *graph);
void pfx_structure_free(PfxStructure *structure);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxStructure, pfx_structure_free)
