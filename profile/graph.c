#include "profile/graph.h"

PfxGraph *pfx_graph_new(uint32_t block_count) {
    PfxGraph *graph = g_new0(PfxGraph, 1);

    graph->block_count = block_count;
    graph->blocks = g_new0(PfxBlock, block_count);
    graph->edges = g_array_new(FALSE, FALSE, sizeof(PfxEdge));
    graph->counters = g_array_new(FALSE, TRUE, sizeof(PfxCounter));
    graph->sites = g_array_new(FALSE, FALSE, sizeof(PfxSiteKind));
    return graph;
}

void pfx_graph_free(PfxGraph *graph) {
    if (!graph)
        return;
    g_free(graph->name);
    g_free(graph->blocks);
    g_array_unref(graph->edges);
    g_array_unref(graph->counters);
    g_array_unref(graph->sites);
    g_free(graph);
}

bool pfx_was_sampled(const PfxGraph *graph, const PfxBlockSamples *samples, bool or_beside) {
    for (uint32_t i = 0; samples && i < graph->block_count; i++)
        if (samples[i].samples > 0 || samples[i].inlined_samples > 0 ||
            (or_beside && samples[i].stretch.mean > 0))
            return true;
    return false;
}

GArray *pfx_graph_edges_with_sink(const PfxGraph *graph) {
    const PfxEdge *edges = (const PfxEdge *)graph->edges->data;
    uint32_t sink = graph->block_count;
    GArray *result = g_array_copy(graph->edges);
    g_autofree bool *has_successor = g_new0(bool, sink), *reaches_sink = g_new0(bool, sink);
    g_autofree uint32_t *pending = g_new(uint32_t, sink);
    /* The edges into each block, as linked lists of 1 + edge number. */
    g_autofree uint32_t *first_in = g_new0(uint32_t, sink);
    g_autofree uint32_t *next_in = g_new(uint32_t, graph->edges->len + 1);

    for (uint32_t i = 0; i < graph->edges->len; i++) {
        has_successor[edges[i].from] = true;
        next_in[i] = first_in[edges[i].to];
        first_in[edges[i].to] = i + 1;
    }
    for (int exits_only = 1; exits_only >= 0; exits_only--)
        for (uint32_t block = sink; block-- > 0;) {
            size_t waiting = 0;

            if (reaches_sink[block] || (exits_only && has_successor[block]))
                continue;
            g_array_append_vals(result, &(PfxEdge){ block, sink }, 1);
            reaches_sink[block] = true;
            pending[waiting++] = block;
            while (waiting > 0)
                for (uint32_t in = first_in[pending[--waiting]]; in; in = next_in[in - 1]) {
                    uint32_t from = edges[in - 1].from;

                    if (!reaches_sink[from]) {
                        reaches_sink[from] = true;
                        pending[waiting++] = from;
                    }
                }
        }
    return result;
}

double pfx_sample_mass(const PfxGraph *graph, const PfxBlockSamples *samples) {
    double mass = PFX_LEAST_MASS;

    for (uint32_t i = 0; i < graph->block_count; i++)
        mass += samples[i].samples;
    return mass;
}

double pfx_total(const PfxGraph *graph, const double *counts) {
    double sum = 0;

    for (uint32_t i = 0; counts && i < graph->block_count; i++)
        sum += counts[i];
    return sum;
}

double pfx_overlap(const PfxGraph *graph, const double *left, const double *right) {
    double left_total = pfx_total(graph, left), right_total = pfx_total(graph, right), shared = 0;

    for (uint32_t i = 0; left_total > 0 && right_total > 0 && i < graph->block_count; i++)
        shared += MIN(left[i] / left_total, right[i] / right_total);
    return shared;
}
