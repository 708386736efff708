/* A function's control-flow graph as clang's -fprofile-generate sees it: after the pre-inliner,
 * with an extra block on each counted critical edge. Block 0 is the entry. */
#pragma once

#include "common/common.h"

typedef enum {
    PFX_OP_ANY,
    PFX_OP_PHI,
    PFX_OP_LOAD,
    PFX_OP_STORE,
    PFX_OP_ADDRESS,
    PFX_OP_CALL,
    PFX_OP_INDIRECT_CALL,
    PFX_OP_FLOAT,
    PFX_OP_MULTIPLY_OR_DIVIDE,
    PFX_OP_UNREACHABLE,
    PFX_OP_KINDS,
} PfxOperation;

typedef struct {
    uint32_t operations[PFX_OP_KINDS];
    uint32_t loop_depth;
    bool is_loop_header;
    bool is_uncounted; /* It only returns from a tail call, so bursts leave it to the solver. */
    float static_frequency;
} PfxBlock;

/* What sampling says about a block. Inlining gives a block several copies in machine code. */
typedef struct {
    float samples;
    float inlined_samples; /* In callees that were inlined here after the snapshot. */
    float density;         /* Samples per byte of machine code, summed over the copies. */
    float code_bytes;      /* Of the largest copy. */
} PfxBlockSamples;

typedef struct {
    uint32_t from, to;
} PfxEdge;

/* One of clang's counters: a block's executions, or how often a select in it chose "true". */
typedef struct {
    uint32_t block;
    int32_t select; /* Numbered in the order of the code, or -1. */
} PfxCounter;

typedef enum {
    PFX_SITE_CALL,
    PFX_SITE_SIZE,
    PFX_SITE_KINDS
} PfxSiteKind; /* As LLVM numbers them. */

typedef struct {
    char *name; /* In the profile; NULL for a function that clang does not count. */
    uint64_t hash;
    uint32_t block_count, select_count, instruction_count;
    PfxBlock *blocks;
    GArray *edges;    /* PfxEdge, each once, sorted by source. */
    GArray *counters; /* PfxCounter, in clang's order. */
    GArray *sites;    /* PfxSiteKind, in the order of the code. */
} PfxGraph;

PfxGraph *pfx_graph_new(uint32_t block_count);
void pfx_graph_free(PfxGraph *graph);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxGraph, pfx_graph_free)

bool pfx_was_sampled(const PfxGraph *graph, const PfxBlockSamples *samples); /* May be NULL. */

/* The edges plus some to a new last block, which every block can then reach: from the exits, and
 * from loops that have none. A flow solver needs that. */
GArray *pfx_graph_edges_with_sink(const PfxGraph *graph);
