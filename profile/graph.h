/* A function's control-flow graph as clang's -fprofile-generate sees it: after the pre-inliner,
 * with an extra block on each counted critical edge. Block 0 is the entry. */
#pragma once

#include "profile/machine_code.h"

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
    PFX_OP_ADD,
    PFX_OP_LOGIC,
    PFX_OP_CAST,
    PFX_OP_SELECT,
    PFX_OP_INTRINSIC,
    PFX_OP_KINDS,
} PfxOperation;

/* What static branch prediction goes by. Each is a bit's number. */
typedef enum {
    /* How the block chooses its successor: */
    PFX_HINT_SWITCHES,
    PFX_HINT_TESTS_POINTER,
    PFX_HINT_TESTS_FLOAT,
    PFX_HINT_TESTS_ZERO,
    PFX_HINT_TESTS_CONSTANT,
    PFX_HINT_TESTS_NEGATIVE,
    PFX_HINT_TESTS_LARGE,
    PFX_HINT_TESTS_BYTE,
    PFX_HINT_TESTS_BITS,
    PFX_HINT_TESTS_RESULT,
    PFX_HINT_TESTS_FIELD,
    PFX_HINT_TESTS_GLOBAL,
    PFX_HINT_TESTS_ARGUMENT,
    PFX_HINT_TESTS_PHI,
    /* Why a predecessor chooses it: */
    PFX_HINT_IF_EQUAL,
    PFX_HINT_IF_UNEQUAL,
    PFX_HINT_IF_LESS,
    PFX_HINT_IF_GREATER,
    PFX_HINT_IF_TRUE,
    PFX_HINT_IF_FALSE,
    PFX_HINT_IS_CASE,
    PFX_HINT_IS_DEFAULT,
    PFX_HINT_CATCHES,
    /* What it does: */
    PFX_HINT_PASSES_TEXT,
    PFX_HINT_REPORTS_ERROR,
    PFX_HINT_ALLOCATES,
    PFX_HINT_STORES_CONSTANT,
    PFX_HINT_YIELDS_ZERO,
    PFX_HINT_YIELDS_CONSTANT,
    PFX_HINTS,
} PfxHint;

typedef struct {
    uint32_t operations[PFX_OP_KINDS];
    uint32_t hints;
    uint32_t loop_depth;
    bool is_loop_header;
    bool is_uncounted; /* It only returns from a tail call, so bursts leave it to the solver. */
    float static_frequency;
} PfxBlock;

/* What sampling says about a block. Inlining gives a block several copies in machine code, and
 * every density is samples per instruction, summed over the copies. */
typedef struct {
    float samples, copies;
    float density;
    float skid_density; /* With each sample moved to the instruction before. */
    PfxDensity stretch; /* Of the stretches that its instructions lie in. */
    PfxDensity place;   /* The same, with the duplicates of each source location added up. */
    float peak_density; /* Of the densest such location. */
    float samples_after[PFX_CODE_KINDS];

    /* Of a copy, as a mean in which busy copies weigh more. */
    float instructions;
    float kinds[PFX_CODE_KINDS];
    float ambiguous; /* The share whose source location is in other blocks too. */

    /* Of callees that were inlined here after the snapshot. */
    float inlined_samples, inlined_instructions;
    float inlined_start_density; /* Of the stretches in which they begin. */

    /* Of the functions that it calls, each shared out among its calls. */
    float callee_samples, callee_entry_density;
    float unsampled_callees;

    /* For the entry: of the blocks that call this function. */
    float callers, caller_density;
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
    bool is_address_taken; /* In its own module. */
    PfxBlock *blocks;
    GArray *edges;    /* PfxEdge, each once, sorted by source. */
    GArray *counters; /* PfxCounter, in clang's order. */
    GArray *sites;    /* PfxSiteKind, in the order of the code. */
} PfxGraph;

PfxGraph *pfx_graph_new(uint32_t block_count);
void pfx_graph_free(PfxGraph *graph);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxGraph, pfx_graph_free)

/* Whether a sample fell in its code or, with @or_beside, in a stretch that holds some of it.
 * @samples may be NULL. */
bool pfx_was_sampled(const PfxGraph *graph, const PfxBlockSamples *samples, bool or_beside);

/* A function's own samples, and never quite 0. */
#define PFX_LEAST_MASS 0.5
double pfx_sample_mass(const PfxGraph *graph, const PfxBlockSamples *samples);

double pfx_total(const PfxGraph *graph, const double *counts); /* Of the blocks; 0 for NULL. */

/* What two sets of block counts have in common once each adds up to 1. */
double pfx_overlap(const PfxGraph *graph, const double *left, const double *right);

/* The edges plus some to a new last block, which every block can then reach: from the exits, and
 * from loops that have none. A flow solver needs that. */
GArray *pfx_graph_edges_with_sink(const PfxGraph *graph);

/* Adds @value to a running hash. */
static inline uint64_t pfx_mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}
