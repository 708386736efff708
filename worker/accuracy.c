#include "worker/accuracy.h"

#include "worker/repair.h"

enum { MIN_BLOCKS = 5 }; /* Smaller functions are too easy to tell methods apart. */

static bool add_overlaps(PfxSubject *subject, Pfx__Repair method, GHashTable *labels_of,
                         double *sum, GError **error) {
    if (!pfx_repair(subject, method, error))
        return false;
    for (guint i = 0; i < subject->catalog->functions->len; i++) {
        const PfxFunction *function = subject->catalog->functions->pdata[i];
        const double *labels = g_hash_table_lookup(labels_of, function);

        if (labels && function->counts)
            *sum += pfx_overlap(function->graph, function->counts, labels);
    }
    return true;
}

bool pfx_add_accuracy(PfxSubject *subject, PfxAccuracy *accuracy, GError **error) {
    g_autoptr(GHashTable) labels_of = g_hash_table_new_full(NULL, NULL, NULL, g_free);

    for (guint i = 0; i < subject->catalog->functions->len; i++) {
        PfxFunction *function = subject->catalog->functions->pdata[i];
        double *labels;

        if (function->samples && function->graph->block_count >= MIN_BLOCKS &&
            pfx_sample_mass(function->graph, function->samples) > PFX_LEAST_MASS &&
            (labels = pfx_labels_from_bursts(subject, function)))
            g_hash_table_insert(labels_of, function, labels);
        function->bursts = NULL;
    }
    accuracy->functions += g_hash_table_size(labels_of);
    accuracy->has_local_weights = subject->weights.len > 0;
    return add_overlaps(subject, PFX__REPAIR__REPAIR_GNN, labels_of, &accuracy->gnn, error) &&
           add_overlaps(subject, PFX__REPAIR__REPAIR_FLOW, labels_of, &accuracy->flow, error);
}

static json_t *json_mean(double sum, size_t count) {
    return count > 0 ? json_real(sum / (double)count) : json_null();
}

json_t *pfx_accuracy_json(const PfxAccuracy *accuracy) {
    return json_pack("{s:I,s:o,s:o,s:b}", "functions", (json_int_t)accuracy->functions, "gnn",
                     json_mean(accuracy->gnn, accuracy->functions), "flow",
                     json_mean(accuracy->flow, accuracy->functions), "local_weights",
                     accuracy->has_local_weights);
}
