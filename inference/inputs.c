#include "inference/inputs.h"

#include <math.h>

double pfx_sample_mass(const PfxGraph *graph, const PfxBlockSamples *samples) {
    double mass = 0.5;

    for (uint32_t i = 0; i < graph->block_count; i++)
        mass += samples[i].samples;
    return mass;
}

/* Logarithms, scaled to stay near 1. */
static float squash(double amount) {
    return (float)(log1p(amount) / 3);
}

static float squash_ratio(double part, double whole) {
    return (float)(log(part / whole + 1e-5) / 5);
}

float *pfx_features(const PfxGraph *graph, const PfxBlockSamples *samples) {
    uint32_t count = graph->block_count;
    float *features = g_new(float, (size_t)count *PFX_FEATURES), *out = features;
    g_autofree uint32_t *successors = g_new0(uint32_t, count),
                        *predecessors = g_new0(uint32_t, count);
    double mass = pfx_sample_mass(graph, samples), peak_density = 1e-9, static_work = 1e-9;

    for (guint i = 0; i < graph->edges->len; i++) {
        successors[g_array_index(graph->edges, PfxEdge, i).from]++;
        predecessors[g_array_index(graph->edges, PfxEdge, i).to]++;
    }
    for (uint32_t i = 0; i < count; i++) {
        peak_density = MAX(peak_density, samples[i].density);
        static_work +=
            graph->blocks[i].static_frequency * (float)graph->blocks[i].operations[PFX_OP_ANY];
    }

    for (uint32_t i = 0; i < count; i++) {
        const PfxBlock *block = &graph->blocks[i];
        const PfxBlockSamples *seen = &samples[i];
        const float row[] = {
            (float)(i == 0),
            (float)(successors[i] == 0),
            block->is_loop_header,
            squash(successors[i]),
            squash(predecessors[i]),
            squash(block->loop_depth),
            squash_ratio(block->static_frequency, 1),
            squash_ratio(block->static_frequency, static_work),
            squash(count),
            squash(mass),
            (float)(seen->code_bytes > 0),
            squash(seen->code_bytes),
            (float)(seen->samples > 0),
            squash(seen->samples),
            squash_ratio(seen->samples, mass),
            squash_ratio(seen->density, mass),
            (float)sqrt(seen->density / peak_density),
            squash(seen->inlined_samples),
        };

        G_STATIC_ASSERT(G_N_ELEMENTS(row) + PFX_OP_KINDS == PFX_FEATURES);
        for (int kind = 0; kind < PFX_OP_KINDS; kind++)
            *out++ = squash(block->operations[kind]);
        memcpy(out, row, sizeof row);
        out += G_N_ELEMENTS(row);
    }
    return features;
}
