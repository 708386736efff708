/* Graphs to test with, and true counts for them. */
#pragma once

#include "profile/graph.h"

static inline PfxGraph *graph_of(uint32_t blocks, const PfxEdge *edges, size_t count) {
    PfxGraph *graph = pfx_graph_new(blocks);

    g_array_append_vals(graph->edges, edges, count);
    return graph;
}

/* A chain, so that every block is reachable and reaches the exit, plus random jumps. */
static inline PfxGraph *random_graph(GRand *random) {
    int blocks = g_rand_int_range(random, 3, 40);
    PfxGraph *graph = pfx_graph_new(blocks);

    for (int from = 0; from + 1 < blocks; from++) {
        PfxEdge next = { from, from + 1 }, jump = { from, g_rand_int_range(random, 1, blocks) };

        g_array_append_val(graph->edges, next);
        if (jump.to != next.to && jump.to != jump.from && g_rand_boolean(random))
            g_array_append_val(graph->edges, jump);
    }
    return graph;
}

static inline void walk(const PfxGraph *graph, GRand *random, double *counts) {
    for (uint32_t block = 0;;) {
        uint32_t next = 0;

        counts[block]++;
        for (guint i = 0; i < graph->edges->len; i++) {
            PfxEdge edge = g_array_index(graph->edges, PfxEdge, i);

            if (edge.from == block && (!next || g_rand_int_range(random, 0, 4) == 0))
                next = edge.to;
        }
        if (!next)
            return;
        block = next;
    }
}
