#include "worker/repair.h"

#include "worker/estimate.h"

#include <math.h>

/* Bursts miss the part of a call that began before them, so they undercount long calls. Samples
 * overrule them when this many say that the function runs this much more. */
static const double SAMPLES_TO_OVERRULE = 20, UNDERCOUNT_FACTOR = 16;
static const double MAX_RAISE = 64;

static const double SOLVER_PEAK = 1e6; /* The solver takes integers, so estimates are stretched. */

/* Its time grows with the square of a function's size; at this one it takes seconds. */
enum { SOLVER_BLOCKS = 10000 };

static size_t count_length(const PfxGraph *graph) {
    return (size_t)graph->block_count + graph->select_count;
}

static void scale(const PfxGraph *graph, double *counts, double factor) {
    for (size_t i = 0; i < count_length(graph); i++)
        counts[i] *= factor;
}

void pfx_conserve_flow(const PfxGraph *graph, double *counts, const bool *known) {
    uint32_t blocks = graph->block_count;

    if (blocks > SOLVER_BLOCKS) {
        counts[0] = MAX(counts[0], 1);
        return;
    }
    g_autoptr(GArray) edges = pfx_graph_edges_with_sink(graph);
    g_autofree uint64_t *flows = g_new0(uint64_t, blocks + 1);
    g_autofree bool *is_known = g_new0(bool, blocks + 1);

    for (uint32_t i = 0; i < blocks; i++) {
        flows[i] = llround(counts[i]);
        is_known[i] = !known || known[i];
    }
    if (flows[0] == 0) { /* It ran, so it was entered. */
        flows[0] = 1;
        is_known[0] = true;
    }
    pfx_llvm_infer_flow(flows, is_known, blocks + 1, (const uint32_t *)edges->data, edges->len);
    for (uint32_t i = 0; i < blocks; i++)
        counts[i] = (double)flows[i];
}

static void finish_estimate(PfxFunction *function, Pfx__Repair method, double factor) {
    const PfxGraph *graph = function->graph;
    double *counts = function->counts, peak = 0;

    if (method != PFX__REPAIR__REPAIR_NONE) {
        g_autofree bool *known = g_new(bool, graph->block_count);

        for (uint32_t i = 0; i < graph->block_count; i++) {
            known[i] = method == PFX__REPAIR__REPAIR_GNN || function->samples[i].copies > 0;
            peak = MAX(peak, counts[i]);
        }
        scale(graph, counts, SOLVER_PEAK / peak);
        pfx_conserve_flow(graph, counts, known);
        factor *= peak / SOLVER_PEAK;
    }
    scale(graph, counts, factor);
    for (guint i = 0; i < graph->counters->len; i++) { /* Samples cannot see a select's choice. */
        PfxCounter counter = g_array_index(graph->counters, PfxCounter, i);

        if (counter.select >= 0)
            counts[graph->block_count + counter.select] = counts[counter.block] / 2;
    }
}

static double *conserved_bursts(const PfxFunction *function) {
    const PfxGraph *graph = function->graph;
    double *counts = g_new0(double, count_length(graph));
    g_autofree bool *known = g_new(bool, graph->block_count);

    for (size_t i = 0; i < count_length(graph); i++)
        counts[i] = (double)function->bursts->counts[i];
    for (uint32_t i = 0; i < graph->block_count; i++)
        known[i] = !graph->blocks[i].is_uncounted;
    pfx_conserve_flow(graph, counts, known);
    return counts;
}

static void use_bursts(PfxFunction *function, double factor) {
    const PfxGraph *graph = function->graph;

    g_free(function->counts);
    function->counts = conserved_bursts(function);
    for (guint i = 0; i < graph->counters->len; i++) {
        PfxCounter counter = g_array_index(graph->counters, PfxCounter, i);

        if (counter.select >= 0)
            function->counts[graph->block_count + counter.select] =
                MIN(function->counts[graph->block_count + counter.select],
                    function->counts[counter.block]);
    }
    scale(graph, function->counts, factor);
    function->value_scale = factor;
}

/* Each function was counted for its own part of the time. */
static double burst_factor(const PfxSubject *subject, const PfxFunction *function) {
    double sampled_ns = subject->samples * subject->period_ns;

    return function->bursts ? MAX(sampled_ns / (double)function->bursts->exposure_ns, 1) : 0;
}

double *pfx_labels_from_bursts(const PfxSubject *subject, const PfxFunction *function) {
    if (pfx_burst_total(function) < PFX_COUNTS_FOR_RATIOS)
        return NULL;
    double *counts = conserved_bursts(function);

    scale(function->graph, counts, burst_factor(subject, function));
    return counts;
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

/* Functions that were both counted and sampled say how estimates compare with counts here. */
static double calibrate(const PfxSubject *subject) {
    g_autoptr(GArray) ratios = g_array_new(FALSE, FALSE, sizeof(double));

    for (guint i = 0; i < subject->catalog->functions->len; i++) {
        const PfxFunction *function = subject->catalog->functions->pdata[i];

        if (!function->counts || pfx_burst_total(function) < PFX_COUNTS_FOR_RATIOS ||
            pfx_sample_mass(function->graph, function->samples) < SAMPLES_TO_OVERRULE)
            continue;
        double ratio = pfx_burst_total(function) * burst_factor(subject, function) /
                       pfx_total(function->graph, function->counts);
        g_array_append_val(ratios, ratio);
    }
    g_array_sort(ratios, compare_doubles);
    return ratios->len > 0 ? g_array_index(ratios, double, ratios->len / 2) : 1;
}

static void choose_counts(const PfxSubject *subject, PfxFunction *function, Pfx__Repair method,
                          double calibration) {
    if (!function->bursts) {
        if (function->counts)
            finish_estimate(function, method, calibration);
        return;
    }
    double mass = function->counts ? pfx_sample_mass(function->graph, function->samples) : 0;
    /* Bursts would have seen these calls, so what they counted stands, even if that is nothing. */
    if (2 * function->samples_in_counted_callers >= mass)
        g_clear_pointer(&function->counts, g_free);

    double counted = pfx_burst_total(function);
    double estimated = pfx_total(function->graph, function->counts) * calibration;
    double factor = burst_factor(subject, function);
    bool undercounted = function->counts && estimated > UNDERCOUNT_FACTOR * counted * factor &&
                        mass >= SAMPLES_TO_OVERRULE;

    if (counted > 0 && !undercounted) {
        use_bursts(function, factor);
    } else if (counted >= PFX_COUNTS_FOR_RATIOS) {
        use_bursts(function, estimated / counted);
    } else if (function->counts) {
        finish_estimate(function, method, calibration);
    }
}

/* A function runs at least as often as counted code calls it. */
static void raise_to_counted_calls(const PfxCatalog *catalog) {
    g_autoptr(GHashTable) calls_of = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    GHashTableIter iterator;
    PfxFunction *callee;
    double *calls;

    for (guint i = 0; i < catalog->functions->len; i++) {
        const PfxFunction *caller = catalog->functions->pdata[i];

        for (guint j = 0; caller->counts && caller->value_scale > 0 && j < caller->calls->len;
             j++) {
            PfxCall call = g_array_index(caller->calls, PfxCall, j);

            callee = call.callee->function;
            if (!callee || !callee->counts || callee->value_scale > 0)
                continue;
            if (!(calls = g_hash_table_lookup(calls_of, callee)))
                g_hash_table_insert(calls_of, callee, calls = g_new0(double, 1));
            *calls += caller->counts[call.block];
        }
    }
    g_hash_table_iter_init(&iterator, calls_of);
    while (g_hash_table_iter_next(&iterator, (void **)&callee, (void **)&calls))
        /* An entry that the solver only rounded up to 1 is no base for the other blocks. */
        if (*calls > callee->counts[0] && *calls < MAX_RAISE * callee->counts[0])
            scale(callee->graph, callee->counts, *calls / callee->counts[0]);
}

bool pfx_repair(PfxSubject *subject, Pfx__Repair method, GError **error) {
    const GPtrArray *functions = subject->catalog->functions;

    if (!pfx_estimate(subject, method, error))
        return false;
    for (guint i = 0; i < functions->len; i++) {
        PfxFunction *function = functions->pdata[i];

        if (pfx_total(function->graph, function->counts) <= 0)
            g_clear_pointer(&function->counts, g_free);
    }
    double calibration = calibrate(subject);
    for (guint i = 0; i < functions->len; i++)
        choose_counts(subject, functions->pdata[i], method, calibration);
    raise_to_counted_calls(subject->catalog);
    return true;
}
