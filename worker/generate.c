/* The jobs that generate code. The first Evidence of a compile is the binary to recompile. */
#include "binary/names.h"
#include "jit/compile.h"
#include "jit/rescue.h"
#include "worker/jobs.h"
#include "worker/repair.h"

static void report_skipped(const PfxRegion *region, Pfx__Result *result) {
    for (guint i = 0; i < region->skipped->len; i++) {
        const PfxFunction *function = region->skipped->pdata[i];
        Pfx__Skip *skip = pfx_message_new(&pfx__skip__descriptor);

        skip->function = pfx_demangle(function->symbol->name);
        skip->reason = g_strdup(function->blocker);
        PFX_APPEND(result, skipped, skip);
    }
}

/* Nobody is there to read an error, so damaged local weights give way to the built-in ones. */
static bool repair(PfxSubject *subject, GError **error) {
    if (subject->weights.len > 0 && pfx_repair(subject, PFX__REPAIR__REPAIR_GNN, NULL))
        return true;
    subject->weights.len = 0;
    return pfx_repair(subject, PFX__REPAIR__REPAIR_GNN, error);
}

bool pfx_job_compile(const Pfx__Job *job, const int *files, Pfx__Result *result, GError **error) {
    const Pfx__Compile *request = job->compile;

    if (job->n_evidence == 0)
        return pfx_fail(error, "no sample fell in the executable");
    g_autoptr(PfxSubject) subject = pfx_subject_load(job, files, 0, error);
    if (!subject || !repair(subject, error))
        return false;

    double cpu_seconds = pfx_subject_cpu_ns(subject) / PFX_NS_PER_S;
    g_autoptr(PfxRegion) region =
        request->whole || (request->counting && request->unsampled)
            ? pfx_region_whole(subject->catalog)
        : request->counting
            ? pfx_region_to_count(subject->catalog)
            : pfx_region_to_optimise(subject->catalog, subject->binary, request, cpu_seconds);
    report_skipped(region, result);
    if (g_hash_table_size(region->entries) == 0)
        return pfx_fail(error, "no hot function has both IR and an entry that can be patched");
    if (!request->counting && !request->whole && !request->marks_progress &&
        region->units->len == 0)
        return pfx_fail(error, "no hot function is called often enough to measure a speed-up; "
                               "call profix_progress() after each piece of work");
    result->object = pfx_compile(subject->catalog, region, request->counting, error);
    return result->object != NULL;
}

bool pfx_job_rescue(const Pfx__Rescue *request, Pfx__Result *result, GError **error) {
    result->object = pfx_rescue(request, error);
    return result->object != NULL;
}
