#include "worker/subject.h"

#include "jit/attribute.h"
#include "jit/tally.h"

static double mean_period_ns(const Pfx__Job *job) {
    uint64_t samples = 0, cpu_ns = 0;

    for (size_t i = 0; i < job->n_evidence; i++) {
        samples += job->evidence[i]->samples;
        for (size_t j = 0; j < job->evidence[i]->n_cpu_ns; j++)
            cpu_ns += job->evidence[i]->cpu_ns[j];
    }
    return (double)MAX(cpu_ns, 1) / (double)MAX(samples, 1);
}

static const Pfx__Compile *compile_request(const Pfx__Job *job) {
    return job->task_case == PFX__JOB__TASK_COMPILE ? job->compile : NULL;
}

static void add_samples(PfxSubject *subject, const Pfx__Job *job, const int *files, size_t index) {
    subject->period_ns = mean_period_ns(job);
    for (size_t i = 0; i < job->n_evidence; i++) {
        const Pfx__Evidence *evidence = job->evidence[i];
        g_autoptr(PfxBinary) generated =
            evidence->origin == index + 1 ? pfx_binary_open(files[i], NULL) : NULL;

        if (i == index || generated)
            subject->samples +=
                pfx_attribute_samples(subject->catalog, generated ? generated : subject->binary,
                                      evidence, subject->period_ns, compile_request(job));
    }
    pfx_tally_calls(subject->catalog);
}

static void add_bursts(PfxCatalog *catalog, const Pfx__Evidence *evidence) {
    for (size_t i = 0; i < evidence->n_functions; i++) {
        const Pfx__FunctionCounts *counts = evidence->functions[i];
        PfxFunction *function = g_hash_table_lookup(catalog->function_by_id, &counts->function);

        if (function && function->graph->hash == counts->hash && counts->exposure_ns > 0 &&
            (counts->n_counts == 0 ||
             counts->n_counts == function->graph->block_count + function->graph->select_count))
            function->bursts = counts;
    }
}

PfxBinary *pfx_evidence_open(const Pfx__Job *job, const int *files, size_t index, GError **error) {
    g_autoptr(PfxBinary) binary = pfx_binary_open(files[index], error);
    uint32_t debug_file = job->evidence[index]->debug_file;

    if (!binary || (debug_file && !pfx_binary_add_debug_file(binary, files[debug_file - 1], error)))
        return NULL;
    return g_steal_pointer(&binary);
}

PfxSubject *pfx_subject_load(const Pfx__Job *job, const int *files, size_t index, GError **error) {
    g_autoptr(PfxSubject) subject = g_new0(PfxSubject, 1);

    if (!(subject->binary = pfx_evidence_open(job, files, index, error)) ||
        !(subject->catalog = pfx_catalog_read(subject->binary, compile_request(job), error))) {
        g_prefix_error(error, "cannot use %s: ", job->evidence[index]->name);
        return NULL;
    }
    subject->weights = job->weights;
    add_bursts(subject->catalog, job->evidence[index]);
    add_samples(subject, job, files, index);
    return g_steal_pointer(&subject);
}

void pfx_subject_free(PfxSubject *subject) {
    pfx_catalog_free(subject->catalog);
    pfx_binary_free(subject->binary);
    g_free(subject);
}

double pfx_subject_cpu_ns(const PfxSubject *subject) {
    double cpu_ns = MAX(subject->samples * subject->period_ns, 1);

    for (guint i = 0; i < subject->catalog->functions->len; i++) {
        const PfxFunction *function = subject->catalog->functions->pdata[i];

        cpu_ns = MAX(cpu_ns, function->bursts ? (double)function->bursts->exposure_ns : 0);
    }
    return cpu_ns;
}

static bool holds_ir(int file) {
    g_autoptr(PfxBinary) binary = pfx_binary_open(file, NULL);

    return binary && pfx_has_records(binary);
}

bool pfx_each_subject(const Pfx__Job *job, const int *files, PfxSubjectVisitor *visit, void *data,
                      GError **error) {
    g_autoptr(GError) first_failure = NULL;
    bool found = false;

    for (size_t i = 0; i < job->n_evidence; i++) {
        if (job->evidence[i]->origin || !holds_ir(files[i]))
            continue;
        /* One stripped build in the past must not block the others. */
        g_autoptr(PfxSubject) subject =
            pfx_subject_load(job, files, i, first_failure ? NULL : &first_failure);
        found |= subject != NULL;
        if (subject && !visit(subject, job->query, data, error))
            return false;
    }
    if (!found && first_failure)
        return pfx_fail(error, "%s", first_failure->message);
    return found || pfx_fail(error,
                             "none of its sampled code holds IR; build it with clang-%d -O2 "
                             "$(profixctl flags --cflags)",
                             PFX_LLVM_MAJOR);
}
