#include "worker/dataset.h"

#include "worker/estimate.h"
#include "worker/repair.h"

#define JSON_ARRAY(convert, values, count)                                                         \
    ({                                                                                             \
        json_t *array = json_array();                                                              \
        for (size_t item = 0; item < (count); item++)                                              \
            json_array_append_new(array, convert((values)[item]));                                 \
        array;                                                                                     \
    })

/* Most features are 0 or 1, and integers are much faster to write and to read. */
static json_t *json_feature(float value) {
    return value == 0 || value == 1 ? json_integer((json_int_t)value) : json_real(value);
}

static json_t *json_edge(PfxEdge edge) {
    return json_pack("[ii]", edge.from, edge.to);
}

static json_t *json_counter(PfxCounter counter) {
    return counter.select < 0 ? json_integer(counter.block) : json_null();
}

static json_t *json_u64(uint64_t value) {
    return json_sprintf("%" G_GUINT64_FORMAT, value);
}

static json_t *describe(const PfxSubject *subject, const PfxFunction *function,
                        const PfxInput *input, const float *log_rates) {
    const PfxGraph *graph = function->graph;
    size_t blocks = graph->block_count;
    double mass = pfx_sample_mass(graph, function->samples);
    g_autofree double *labels = pfx_labels_from_bursts(subject, function);
    json_t *rows = json_array(), *groups = json_object();

    for (size_t i = 0; i < blocks; i++)
        json_array_append_new(
            rows, JSON_ARRAY(json_feature, input->features + i * PFX_FEATURES, PFX_FEATURES));
    for (const PfxFeatureGroup *group = pfx_feature_groups; group->name; group++)
        json_object_set_new(groups, group->name, json_integer(group->size));
    /* clang-format off */
    return json_pack("{s:o,s:o,s:o,s:f,s:f,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o}",
        "name", pfx_json_text(graph->name),
        "hash", json_u64(graph->hash),
        "id", json_u64(function->id),
        "samples", mass - PFX_LEAST_MASS,
        "time_ns", mass * subject->period_ns,
        "groups", groups,
        "features", rows,
        "edges", JSON_ARRAY(json_edge, (PfxEdge *)graph->edges->data, graph->edges->len),
        "order", JSON_ARRAY(json_integer, input->structure->order, blocks),
        "leaders", JSON_ARRAY(json_integer, input->structure->leader, blocks),
        "counters", JSON_ARRAY(json_counter, (PfxCounter *)graph->counters->data, graph->counters->len),
        "bursts", labels ? JSON_ARRAY(json_real, labels, blocks) : json_null(),
        "log_rates", JSON_ARRAY(json_real, log_rates, blocks));
    /* clang-format on */
}

bool pfx_write_features(const PfxSubject *subject, GString *text, size_t *lines, GError **error) {
    g_auto(PfxPrediction) prediction = { 0 };

    if (!pfx_predict(subject, &prediction, error))
        return false;
    const float *log_rates = prediction.log_rates;
    for (guint i = 0; i < prediction.functions->len; i++) {
        const PfxFunction *function = prediction.functions->pdata[i];

        if (function->graph->name) {
            g_autoptr(json_t) json =
                describe(subject, function, prediction.inputs->pdata[i], log_rates);
            g_autofree char *line = json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(7));

            g_string_append_c(g_string_append(text, line), '\n');
            ++*lines;
        }
        log_rates += function->graph->block_count;
    }
    return true;
}
