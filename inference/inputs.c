#include "inference/inputs.h"

#include <math.h>

const PfxFeatureGroup pfx_feature_groups[] = {
    { "control", 11 },
    { "memory", 4 },
    { "arithmetic", 6 },
    { "calls", 4 },
    { "static", 3 + PFX_HINTS },
    { "samples", 16 },
    { "machine", 16 + PFX_CODE_KINDS },
    { "skid", 1 + PFX_CODE_KINDS },
    { "callees", 9 },
    { "bursts", 3 },
    { 0 },
};

/* What a block's features take from other blocks. */
typedef struct {
    float successors, predecessors, position;
    float equals, equal_samples, equal_instructions, equal_work; /* Kept by the leader. */
    float dominated_samples, dominated_peak;
    double outflow, inflow, rivals; /* Densities: of successors, predecessors and theirs. */
} Context;

typedef struct {
    const PfxGraph *graph;
    const PfxStructure *structure;
    const PfxBlockSamples *samples;
    const uint64_t *bursts;
    Context *contexts;
    double mass, density, peak, frequency, counted; /* Of the whole function. */
    float *out;
} Extractor;

static const double FAINT_DENSITY = 0.01; /* What no sample at all cannot be told from. */

/* Logarithms, scaled to stay near 1. */
static double squash(double amount) {
    return log1p(amount) / 3;
}

static double squash_ratio(double part, double whole) {
    return log(part / whole + 1e-5) / 5;
}

static double squash_density(const Extractor *extractor, double density) {
    return 1 + log((density + FAINT_DENSITY) / extractor->density) / 4;
}

/* Rounded, so that the short decimals in an export are exactly what serving sees. */
static void put(Extractor *extractor, const double *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        *extractor->out++ = (float)(round(values[i] * 1000) / 1000);
}
#define PUT(extractor, ...)                                                                        \
    put(extractor, (double[]){ __VA_ARGS__ }, G_N_ELEMENTS(((double[]){ __VA_ARGS__ })))

static void gather_context(Extractor *extractor) {
    const PfxGraph *graph = extractor->graph;
    Context *contexts = extractor->contexts;

    for (guint i = 0; i < graph->edges->len; i++) {
        contexts[g_array_index(graph->edges, PfxEdge, i).from].successors++;
        contexts[g_array_index(graph->edges, PfxEdge, i).to].predecessors++;
    }
    for (uint32_t position = graph->block_count; position-- > 0;) {
        uint32_t block = extractor->structure->order[position];
        const PfxBlockSamples *seen = &extractor->samples[block];
        Context *own = &contexts[block], *leader = &contexts[extractor->structure->leader[block]];
        Context *dominator = &contexts[extractor->structure->dominator[block]];

        own->position = (float)position / (float)graph->block_count;
        leader->equals++;
        leader->equal_samples += seen->samples;
        leader->equal_instructions += seen->instructions;
        leader->equal_work += seen->density * seen->instructions;
        own->dominated_samples += seen->samples + seen->inlined_samples;
        own->dominated_peak = MAX(own->dominated_peak, seen->place.even);
        if (dominator != own) {
            dominator->dominated_samples += own->dominated_samples;
            dominator->dominated_peak = MAX(dominator->dominated_peak, own->dominated_peak);
        }
        extractor->density += seen->stretch.mean;
        extractor->peak = MAX(extractor->peak, seen->stretch.mean);
        extractor->frequency += graph->blocks[block].static_frequency;
        extractor->counted += extractor->bursts ? (double)extractor->bursts[block] : 0;
    }
}

static const Context *leader_of(const Extractor *extractor, uint32_t block) {
    return &extractor->contexts[extractor->structure->leader[block]];
}

static double density_of_equals(const Extractor *extractor, uint32_t block) {
    const Context *leader = leader_of(extractor, block);

    return leader->equal_work / (leader->equal_instructions + 0.1);
}

/* Sums, which a layer that takes means over neighbours cannot see. */
static void gather_flows(const Extractor *extractor) {
    const GArray *edges = extractor->graph->edges;
    Context *contexts = extractor->contexts;

    for (guint i = 0; i < edges->len; i++) {
        PfxEdge edge = g_array_index(edges, PfxEdge, i);

        contexts[edge.from].outflow +=
            density_of_equals(extractor, edge.to) / contexts[edge.to].predecessors;
        contexts[edge.to].inflow +=
            density_of_equals(extractor, edge.from) / contexts[edge.from].successors;
    }
    for (guint i = 0; i < edges->len; i++) {
        PfxEdge edge = g_array_index(edges, PfxEdge, i);

        contexts[edge.to].rivals += contexts[edge.from].outflow;
    }
}

/* The groups from "control" to "static". */
static void put_code(Extractor *x, uint32_t number) {
    const PfxBlock *block = &x->graph->blocks[number];
    const PfxBlock *dominator = &x->graph->blocks[x->structure->dominator[number]];
    const Context *context = &x->contexts[number];
    static const PfxOperation operations[] = {
        PFX_OP_LOAD,      PFX_OP_STORE,       PFX_OP_ADDRESS,
        PFX_OP_ANY,       PFX_OP_ADD,         PFX_OP_MULTIPLY_OR_DIVIDE,
        PFX_OP_FLOAT,     PFX_OP_LOGIC,       PFX_OP_CAST,
        PFX_OP_SELECT,    PFX_OP_CALL,        PFX_OP_INDIRECT_CALL,
        PFX_OP_INTRINSIC, PFX_OP_UNREACHABLE,
    };

    PUT(x, squash(block->operations[PFX_OP_PHI]), squash(context->successors),
        squash(context->predecessors), number == 0, context->successors == 0, block->is_loop_header,
        squash(block->loop_depth), squash(x->graph->block_count), context->position,
        squash(leader_of(x, number)->equals), x->structure->is_doomed[number]);
    for (size_t i = 0; i < G_N_ELEMENTS(operations); i++)
        PUT(x, squash(block->operations[operations[i]]));
    PUT(x, squash_ratio(block->static_frequency, 1),
        1 + squash_ratio(block->static_frequency, x->frequency),
        2 * squash_ratio(block->static_frequency, dominator->static_frequency + 1e-20));
    for (int hint = 0; hint < PFX_HINTS; hint++)
        PUT(x, block->hints >> hint & 1);
}

/* The groups from "samples" to "bursts". */
static void put_evidence(Extractor *x, uint32_t number) {
    const PfxBlockSamples *seen = &x->samples[number];
    const Context *context = &x->contexts[number], *leader = leader_of(x, number);
    double counted = x->bursts ? (double)x->bursts[number] : 0;

    PUT(x, squash(x->mass), seen->samples > 0, squash(seen->samples),
        1 + squash_ratio(seen->samples, x->mass), squash(leader->equal_samples),
        leader->equal_samples > 0, context->dominated_samples > 0,
        squash(context->dominated_samples), squash_density(x, seen->density),
        squash_density(x, density_of_equals(x, number)),
        squash_density(x, density_of_equals(x, x->structure->dominator[number])),
        squash_density(x, context->dominated_peak), squash_ratio(x->density, x->mass),
        squash_density(x, context->outflow), squash_density(x, context->inflow),
        fmin(density_of_equals(x, number) / (context->rivals + FAINT_DENSITY), 1));

    PUT(x, seen->copies > 0, squash(seen->copies), squash(seen->instructions), seen->ambiguous,
        squash(leader->equal_instructions), seen->stretch.mean > 0,
        squash_density(x, seen->stretch.mean), squash_density(x, seen->stretch.even),
        squash_density(x, seen->place.mean), squash_density(x, seen->place.even),
        squash_density(x, seen->peak_density), sqrt(seen->stretch.mean / x->peak),
        squash_density(x, seen->stretch.floor), squash_density(x, seen->place.floor),
        squash_density(x, seen->place.trimmed), seen->stretch.even / (seen->stretch.mean + 1e-9));
    for (int kind = 0; kind < PFX_CODE_KINDS; kind++)
        PUT(x, 2 * squash(seen->kinds[kind]));

    PUT(x, squash_density(x, seen->skid_density));
    for (int kind = 0; kind < PFX_CODE_KINDS; kind++)
        PUT(x, seen->samples_after[kind] / (seen->samples + 1));

    PUT(x, squash(seen->inlined_samples), squash(seen->inlined_instructions),
        squash_density(x, seen->inlined_start_density),
        squash_density(x, seen->inlined_samples / (seen->inlined_instructions + 1)),
        squash(seen->callee_samples), squash_density(x, seen->callee_entry_density),
        squash(seen->unsampled_callees), squash(x->samples[0].callers),
        squash_density(x, x->samples[0].caller_density));

    PUT(x, squash(x->counted), squash(counted), sqrt(counted / (x->counted + 1)));
}

PfxInput *pfx_input_new(const PfxGraph *graph, const PfxBlockSamples *samples,
                        const uint64_t *bursts) {
    size_t size = (size_t)graph->block_count * PFX_FEATURES;
    PfxInput input = { graph, pfx_structure_of(graph), g_new(float, size) };
    g_autofree Context *contexts = g_new0(Context, graph->block_count);
    Extractor extractor = { graph,
                            input.structure,
                            samples,
                            bursts,
                            contexts,
                            .mass = pfx_sample_mass(graph, samples),
                            .density = 5 * FAINT_DENSITY,
                            .peak = FAINT_DENSITY,
                            .frequency = 1e-9,
                            .out = input.features };

    gather_context(&extractor);
    gather_flows(&extractor);
    for (uint32_t i = 0; i < graph->block_count; i++) {
        put_code(&extractor, i);
        put_evidence(&extractor, i);
    }
    g_assert(extractor.out == input.features + size);
    return g_memdup2(&input, sizeof input);
}

void pfx_input_free(PfxInput *input) {
    pfx_structure_free(input->structure);
    g_free(input->features);
    g_free(input);
}
