#include "inference/model.h"
#include "jit/profdata.h"
#include "worker/jobs.h"
#include "worker/repair.h"

typedef struct {
    PfxProfdata *profdata;
    GString *features;
    size_t counted, inferred;
    double samples;
} Export;

static json_t *json_floats(const float *values, size_t count) {
    json_t *array = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, json_real(values[i]));
    return array;
}

/* One line of JSON, for train/. */
static void add_features(Export *export, const PfxFunction *function, const PfxModel *model,
                         double period_ns) {
    const PfxGraph *graph = function->graph;
    g_autofree float *features = pfx_features(graph, function->samples);
    g_autofree float *log_rates = pfx_model_predict(model, graph, features);
    g_autofree char *hash = g_strdup_printf("%" G_GUINT64_FORMAT, graph->hash);
    json_t *rows = json_array(), *edges = json_array(), *counters = json_array();

    for (size_t i = 0; i < graph->block_count; i++)
        json_array_append_new(rows, json_floats(features + i * PFX_FEATURES, PFX_FEATURES));
    for (guint i = 0; i < graph->edges->len; i++) {
        PfxEdge edge = g_array_index(graph->edges, PfxEdge, i);

        json_array_append_new(edges, json_pack("[ii]", edge.from, edge.to));
    }
    for (guint i = 0; i < graph->counters->len; i++) {
        PfxCounter counter = g_array_index(graph->counters, PfxCounter, i);

        json_array_append_new(counters,
                              counter.select < 0 ? json_integer(counter.block) : json_null());
    }
    g_autoptr(json_t) line = json_pack(
        "{s:o,s:s,s:f,s:o,s:o,s:o,s:o}", "name", pfx_json_text(graph->name), "hash", hash,
        "time_ns", pfx_sample_mass(graph, function->samples) * period_ns, "features", rows, "edges",
        edges, "counters", counters, "log_rates", json_floats(log_rates, graph->block_count));
    g_autofree char *text = json_dumps(line, JSON_COMPACT | JSON_REAL_PRECISION(7));
    g_string_append_printf(export->features, "%s\n", text);
    export->inferred++;
}

static bool add_subject_features(Export *export, const PfxSubject *subject, GError **error) {
    g_autoptr(PfxModel) model = pfx_model_load_builtin(error);

    for (guint i = 0; model && i < subject->catalog->functions->len; i++) {
        const PfxFunction *function = subject->catalog->functions->pdata[i];

        if (function->graph->name && pfx_was_sampled(function->graph, function->samples))
            add_features(export, function, model, subject->period_ns);
    }
    return model != NULL;
}

static bool add_subject_counts(Export *export, PfxSubject *subject, Pfx__Repair method,
                               GError **error) {
    if (!pfx_repair(subject, method, error))
        return false;
    pfx_profdata_add_catalog(export->profdata, subject->catalog, PFX_CLANG_SIZES);
    for (guint i = 0; i < subject->catalog->functions->len; i++) {
        const PfxFunction *function = subject->catalog->functions->pdata[i];

        if (function->counts && function->graph->name)
            ++*(function->value_scale > 0 ? &export->counted : &export->inferred);
    }
    return true;
}

static bool add_subject(PfxSubject *subject, const Pfx__Query *query, void *data, GError **error) {
    Export *export = data;

    export->samples += subject->samples;
    return query->kind == PFX__QUERY__KIND__FEATURES
               ? add_subject_features(export, subject, error)
               : add_subject_counts(export, subject, query->repair, error);
}

bool pfx_job_export(const Pfx__Job *job, const int *files, Pfx__Result *result, GError **error) {
    g_autoptr(GString) features = g_string_new(NULL);
    Export export = { .profdata = pfx_llvm_profdata_new(), .features = features };
    bool ok = pfx_each_subject(job, files, add_subject, &export, error) &&
              (export.counted + export.inferred > 0 ||
               pfx_fail(error, "no sample fell in code that was built with the plugin"));
    LLVMMemoryBufferRef profdata = pfx_llvm_profdata_finish(export.profdata);

    if (ok) {
        bool wants_features = job->query->kind == PFX__QUERY__KIND__FEATURES;
        size_t size = wants_features ? features->len : LLVMGetBufferSize(profdata);

        pfx_result_set_json(result,
                            json_pack("{s:I,s:I,s:I}", "samples", (json_int_t) export.samples,
                                      "counted_functions", (json_int_t) export.counted,
                                      "inferred_functions", (json_int_t) export.inferred));
        result->reply->file = (ProtobufCBinaryData){
            size, g_memdup2(wants_features ? features->str : LLVMGetBufferStart(profdata), size)
        };
    }
    LLVMDisposeMemoryBuffer(profdata);
    return ok;
}
