#include "jit/profdata.h"
#include "worker/accuracy.h"
#include "worker/dataset.h"
#include "worker/jobs.h"
#include "worker/repair.h"

typedef struct {
    PfxProfdata *profdata;
    GString *features;
    PfxAccuracy accuracy;
    size_t counted, inferred;
    double samples;
} Export;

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
    switch (query->kind) {
    case PFX__QUERY__KIND__FEATURES:
        return pfx_write_features(subject, export->features, &export->inferred, error);
    case PFX__QUERY__KIND__ACCURACY:
        return pfx_add_accuracy(subject, &export->accuracy, error);
    default:
        return add_subject_counts(export, subject, query->repair, error);
    }
}

bool pfx_job_export(const Pfx__Job *job, const int *files, Pfx__Result *result, GError **error) {
    g_autoptr(GString) features = g_string_new(NULL);
    Export export = { .profdata = pfx_llvm_profdata_new(), .features = features };
    bool is_judging = job->query->kind == PFX__QUERY__KIND__ACCURACY;
    bool ok = pfx_each_subject(job, files, add_subject, &export, error) &&
              (is_judging || export.counted + export.inferred > 0 ||
               pfx_fail(error, "no sample fell in code that was built with the plugin"));
    LLVMMemoryBufferRef profdata = pfx_llvm_profdata_finish(export.profdata);

    if (ok && is_judging) {
        pfx_result_set_json(result, pfx_accuracy_json(&export.accuracy));
    } else if (ok) {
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
