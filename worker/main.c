/* profix-worker: reads one Job from its standard input, a socket, and answers with one Result. */
#include "binary/binary.h"
#include "jit/link.h"
#include "worker/jobs.h"
#include "worker/sandbox.h"

#include <llvm-c/ErrorHandling.h>
#include <time.h>
#include <unistd.h>

static const uint64_t ADDRESS_SPACE = UINT64_C(8) << 30;

G_NORETURN static void finish(Pfx__Result *result) {
    result->cpu_seconds = (double)clock() / CLOCKS_PER_SEC;
    _exit(pfx_wire_send(STDIN_FILENO, &result->base, NULL) < 0);
}

static void fail(const char *reason) {
    Pfx__Result result = PFX__RESULT__INIT;

    result.error = (char *)reason;
    finish(&result);
}

static bool has_its_files(const Pfx__Job *job, const PfxFds *files) {
    for (size_t i = 0; i < job->n_evidence; i++)
        if (job->evidence[i]->debug_file > files->count)
            return false;
    return files->count >= job->n_evidence + (job->task_case == PFX__JOB__TASK_INSPECT) +
                               (job->task_case == PFX__JOB__TASK_RECORDING ? 2 : 0);
}

static void place_moved_text(Pfx__Evidence *evidence, int file) {
    size_t count = evidence->n_offsets;
    g_autoptr(PfxBinary) binary = count > 0 && evidence->offsets[count - 1] >= PFX_MOVED_TEXT
                                      ? pfx_binary_open(file, NULL)
                                      : NULL;

    if (!binary)
        return;
    g_autofree uint64_t(*samples)[2] = g_malloc_n(count, sizeof *samples);
    for (size_t i = 0; i < count; i++) {
        samples[i][0] = pfx_file_offset(evidence->offsets[i], pfx_binary_text_offset(binary));
        samples[i][1] = evidence->cpu_ns[i];
    }
    qsort(samples, count, sizeof *samples, pfx_compare_u64);
    for (size_t i = 0; i < count; i++) {
        evidence->offsets[i] = samples[i][0];
        evidence->cpu_ns[i] = samples[i][1];
    }
}

static bool run(const Pfx__Job *job, const PfxFds *files, Pfx__Result *result, GError **error) {
    if (!has_its_files(job, files))
        return pfx_fail(error, "the worker's job came without its files");
    for (size_t i = 0; i < job->n_evidence; i++)
        place_moved_text(job->evidence[i], files->fds[i]);
    switch (job->task_case) {
    case PFX__JOB__TASK_INSPECT:
        return pfx_job_inspect(files->fds[0], files->count > 1 ? files->fds[1] : -1, result, error);
    case PFX__JOB__TASK_QUERY:
        if (job->query->kind == PFX__QUERY__KIND__TOP)
            return pfx_job_top(job, files->fds, result, error);
        if (job->query->kind == PFX__QUERY__KIND__SHOW)
            return pfx_job_explain(job, files->fds, result, error);
        return pfx_job_export(job, files->fds, result, error);
    case PFX__JOB__TASK_COMPILE:
        return pfx_job_compile(job, files->fds, result, error);
    case PFX__JOB__TASK_RECORDING:
        return pfx_job_import(job->recording, files->fds, result, error);
    case PFX__JOB__TASK_LINK:
        return pfx_link(job->link, result, error);
    case PFX__JOB__TASK_RESCUE:
        return pfx_job_rescue(job->rescue, result, error);
    default:
        return pfx_fail(error, "the worker does not know this job");
    }
}

int main(int argc, char **argv) {
    Pfx__Result result = PFX__RESULT__INIT;
    ProtobufCMessage *job;
    GError *error = NULL;
    PfxFds files;

    if (!pfx_enter_sandbox(ADDRESS_SPACE, &error))
        fail(error->message);
    LLVMInstallFatalErrorHandler(fail);
    if (pfx_wire_receive(STDIN_FILENO, &pfx__job__descriptor, SIZE_MAX, &job, &files) < 0) {
        g_printerr("profix-worker is started by profixd\n");
        return 2;
    }
    if (!run((Pfx__Job *)job, &files, &result, &error))
        result.error = error->message;
    finish(&result);
}
