#include "daemon/queries.h"

#include "daemon/inspector.h"
#include "daemon/intake.h"
#include "daemon/recorder.h"
#include "daemon/tuner/tuner.h"
#include "daemon/workers.h"

#include <unistd.h>

enum { CHECK_MS = 5, PATIENCE_MS = 2000 };

typedef struct {
    PfxConnection *connection;
    Pfx__Job *job; /* Holds the query. */
    PfxProgramQuery program;
    char *name;
    json_t *programs;
    PfxFds files;
    uint64_t deadline_ms;
} Request;

static void finish(Request *request, const char *failure) {
    const char *unwritten = pfx_recorder_write_failure(request->connection->daemon->recorder);

    if (failure) {
        g_autofree char *message =
            g_strjoin("; the store cannot be written: ", failure, unwritten, NULL);

        pfx_connection_reply_error(request->connection, message);
    }
    g_rc_box_release(request->connection);
    pfx_message_free(request->job);
    json_decref(request->programs);
    pfx_fds_close(&request->files);
    g_free(request->name);
    g_free(request);
}

static json_t *live_processes(const PfxDaemon *daemon, const json_t *program) {
    json_t *processes = json_array();
    GHashTableIter iterator;
    PfxProcess *process;

    g_hash_table_iter_init(&iterator, daemon->processes);
    while (g_hash_table_iter_next(&iterator, NULL, (void **)&process))
        if (!process->detached &&
            process->owner == json_integer_value(json_object_get(program, "owner")) &&
            g_str_equal(process->program, json_string_value(json_object_get(program, "name"))))
            json_array_append_new(processes, json_pack("{s:i,s:s}", "pid", process->pid, "activity",
                                                       pfx_tuner_activity(process)));
    return processes;
}

static bool read_status(PfxStore *store, void *data, GError **error) {
    Request *request = data;

    return (request->programs = pfx_store_status(store, &request->program, error)) != NULL;
}

static void on_status(void *data, const GError *failure) {
    Request *request = data;
    json_t *program;
    size_t index;

    const PfxDaemon *daemon = request->connection->daemon;
    const char *unwritten = pfx_recorder_write_failure(daemon->recorder);
    json_array_foreach(request->programs, index, program) {
        json_object_set_new(program, "processes", live_processes(daemon, program));
        json_object_set_new(program, "store_error",
                            unwritten ? pfx_json_text(unwritten) : json_null());
    }
    if (!failure) {
        g_autoptr(json_t) all = json_pack("{s:O}", "programs", request->programs);

        pfx_connection_reply_json(request->connection,
                                  *request->name ? json_array_get(request->programs, 0) : all);
    }
    finish(request, failure ? failure->message : NULL);
}

static bool read_evidence(PfxStore *store, void *data, GError **error) {
    Request *request = data;
    const Pfx__Query *query = request->job->query;
    uint64_t now = g_get_real_time() / G_USEC_PER_SEC;
    int64_t since = query->since_seconds ? (int64_t)(now - MIN(query->since_seconds, now)) : 0;

    if (!pfx_store_load(store, &request->program, since, NULL, request->job, &request->files,
                        error))
        return false;
    return request->job->n_evidence > 0 || query->kind == PFX__QUERY__KIND__TOP ||
           pfx_fail(error, "'%s' has no samples%s", request->name, since ? " in that period" : "");
}

static void on_result(Pfx__Result *owned, void *data) {
    g_autoptr(Pfx__Result) result = owned;
    Request *request = data;
    g_autofree char *failure = NULL;

    if (*result->error || !result->reply)
        failure = g_strdup_printf("'%s': %s", request->name, result->error);
    else
        pfx_connection_reply(request->connection, result->reply);
    finish(request, failure);
}

static void on_evidence(void *data, const GError *failure) {
    Request *request = data;

    if (failure)
        finish(request, failure->message);
    else
        pfx_workers_run(request->connection->daemon->workers, g_steal_pointer(&request->job),
                        &request->files, on_result, request);
}

/* A binary that was sampled just now may yet turn out to have a debug file. */
static void read_once_inspected(uv_timer_t *timer) {
    Request *request = timer->data;
    const PfxDaemon *daemon = request->connection->daemon;

    if (!pfx_inspector_is_idle(daemon->inspector) && uv_now(timer->loop) < request->deadline_ms)
        return;
    pfx_handle_close(timer);
    pfx_recorder_run(daemon->recorder, read_evidence, on_evidence, request);
}

static void try_sampler(PfxConnection *connection) {
    g_autoptr(GArray) threads = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_autoptr(GError) error = NULL;

    g_array_append_vals(threads, &(pid_t){ getpid() }, 1);
    PfxSampler *sampler = pfx_sampler_open(threads, PFX_STEADY_PERIOD_NS, true, &error);
    g_autoptr(json_t) answer = json_pack("{s:s}", sampler ? "sampler" : "obstacle",
                                         sampler ? sampler->name : error->message);
    if (sampler)
        sampler->free(sampler);
    pfx_connection_reply_json(connection, answer);
}

void pfx_answer_query(PfxConnection *connection, const Pfx__Query *query) {
    PfxDaemon *daemon = connection->daemon;
    uid_t caller = connection->peer.uid, owner = query->has_owner ? query->owner : caller;

    if (query->kind == PFX__QUERY__KIND__SAMPLER) {
        try_sampler(connection);
        return;
    }
    if (caller != 0 && owner != caller) {
        pfx_connection_reply_error(connection, "only root may ask about another user's programs");
        return;
    }
    Request *request = g_new0(Request, 1);
    request->connection = g_rc_box_acquire(connection);
    request->name = g_utf8_make_valid(query->name, -1);
    request->program =
        (PfxProgramQuery){ request->name, caller == 0 && !query->has_owner ? PFX_ANY_OWNER : owner,
                           caller };
    request->job = pfx_message_new(&pfx__job__descriptor);
    request->job->task_case = PFX__JOB__TASK_QUERY;
    request->job->query = pfx_message_copy(query);

    pfx_catch_up(daemon);
    request->deadline_ms = uv_now(uv_default_loop()) + PATIENCE_MS;
    if (query->kind == PFX__QUERY__KIND__STATUS)
        pfx_recorder_run(daemon->recorder, read_status, on_status, request);
    else
        uv_timer_start(pfx_timer_new(request), read_once_inspected, 0, CHECK_MS);
}
