#include "daemon/import.h"

#include "daemon/recorder.h"
#include "daemon/workers.h"

#include <fcntl.h>

typedef struct {
    PfxConnection *connection;
    char *program;
    PfxFile *binary;
    PfxBatch *batch;
    json_t *answer;
} Import;

static void finish(Import *import, const char *failure) {
    if (failure)
        pfx_connection_reply_error(import->connection, failure);
    else
        pfx_connection_reply_json(import->connection, import->answer);
    g_rc_box_release(import->connection);
    g_free(import->program);
    pfx_file_unref(import->binary);
    g_clear_pointer(&import->batch, pfx_batch_free);
    json_decref(import->answer);
    g_free(import);
}

static bool write_batch(PfxStore *store, void *data, GError **error) {
    return pfx_store_add(store, ((Import *)data)->batch, error);
}

static void on_written(void *data, const GError *failure) {
    finish(data, failure ? failure->message : NULL);
}

/* A batch has one period, whereas perf varies its own. Remainders carry over, so no time is lost.
 */
static void add_stacks(PfxBatch *batch, const Pfx__Evidence *evidence, PfxFile *file) {
    uint64_t cpu_ns = batch->period_ns / 2;

    for (size_t i = 0; i < MIN(evidence->n_offsets, evidence->n_cpu_ns); i++) {
        cpu_ns += evidence->cpu_ns[i];
        if (cpu_ns >= batch->period_ns)
            pfx_batch_add_stack(batch, &(PfxStackFrame){ file, evidence->offsets[i] }, 1, true,
                                cpu_ns / batch->period_ns);
        cpu_ns %= batch->period_ns;
    }
}

static void on_read(Pfx__Result *owned, void *data) {
    g_autoptr(Pfx__Result) result = owned;
    Import *import = data;
    uint64_t samples = 0, cpu_ns = 0;

    if (*result->error || result->n_imported == 0) {
        finish(import, *result->error ? result->error : "the worker said nothing");
        return;
    }
    for (size_t i = 0; i < result->n_imported; i++) {
        samples += result->imported[i]->samples;
        for (size_t j = 0; j < result->imported[i]->n_cpu_ns; j++)
            cpu_ns += result->imported[i]->cpu_ns[j];
    }
    PfxBatch *batch = import->batch = pfx_batch_new(import->connection->peer.uid, import->program,
                                                    MAX(cpu_ns / MAX(samples, 1), 1));
    batch->sampler = batch->event = "perf.data";
    batch->lost = result->lost;
    for (size_t i = 0; i < result->n_imported; i++) {
        g_autoptr(PfxFile) file =
            i == 0 ? pfx_file_ref(import->binary) : pfx_file_placeholder(result->imported[i]->name);

        add_stacks(batch, result->imported[i], file);
    }
    import->answer = json_pack("{s:I,s:I}", "samples", (json_int_t)samples, "samples_in_binary",
                               (json_int_t)result->imported[0]->samples);
    pfx_recorder_run(import->connection->daemon->recorder, write_batch, on_written, import);
}

static bool is_regular(int fd) {
    struct stat status;

    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

void pfx_import(PfxConnection *connection, const Pfx__Recording *recording) {
    PfxFds *files = connection->received;
    Pfx__Job job = PFX__JOB__INIT;

    if (files->count != 2 || !is_regular(files->fds[0]) || !is_regular(files->fds[1])) {
        pfx_connection_reply_error(connection,
                                   "the recording and the binary must be regular files");
        return;
    }
    Import import = { g_rc_box_acquire(connection), g_utf8_make_valid(recording->name, -1),
                      .binary = pfx_file_new(fcntl(files->fds[1], F_DUPFD_CLOEXEC, 0),
                                             recording->binary_name, NULL) };
    job.task_case = PFX__JOB__TASK_RECORDING;
    job.recording = (Pfx__Recording *)recording;
    pfx_workers_run(connection->daemon->workers, pfx_message_copy(&job), files, on_read,
                    g_memdup2(&import, sizeof import));
}
