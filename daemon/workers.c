#include "daemon/workers.h"

#include "common/paths.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    TIME_LIMIT_MS = 20 * 60 * 1000,
    MAX_RESULT_BYTES = 512 << 20,
    QUICK_JOBS = 4,
    COMPILE_NICENESS = 10
};

/* Compiles wait in a lane of their own, so that they never hold up a query. */
typedef struct {
    GQueue waiting, running;
    guint capacity;
} Lane;

struct PfxWorkers {
    Lane quick, compiles;
    char *path;
    char **environment;
};

typedef struct {
    uv_process_t process;
    PfxWorkers *workers;
    Lane *lane;
    Pfx__Job *job;
    PfxFds files;
    PfxWorkerDone *done;
    void *data;
    int socket;
    uv_timer_t *deadline;
    GError *failure;
} Run;

static void start_waiting(Lane *lane);

static void on_closed(uv_handle_t *process) {
    Run *run = process->data;
    ProtobufCMessage *message = NULL;
    Lane *lane = run->lane;

    if (run->failure || pfx_wire_receive(run->socket, &pfx__result__descriptor, MAX_RESULT_BYTES,
                                         &message, NULL) < 0) {
        message = pfx_message_new(&pfx__result__descriptor);
        ((Pfx__Result *)message)->error =
            g_strdup(run->failure ? run->failure->message : "the worker gave no answer");
    }
    g_queue_remove(&lane->running, run);
    run->done((Pfx__Result *)message, run->data);
    pfx_close(run->socket);
    pfx_handle_close(run->deadline);
    g_clear_error(&run->failure);
    g_free(run);
    start_waiting(lane);
}

static void on_exit_of_worker(uv_process_t *process, int64_t status, int signal) {
    Run *run = process->data;

    if (signal && !run->failure)
        pfx_fail(&run->failure, "the worker ended: %s", g_strsignal(signal));
    uv_close((uv_handle_t *)process, on_closed);
}

static void stop(Run *run, const char *reason) {
    if (!run->failure)
        pfx_fail(&run->failure, "%s", reason);
    if (run->deadline && !uv_is_closing((uv_handle_t *)&run->process))
        uv_process_kill(&run->process, SIGKILL);
}

static void on_deadline(uv_timer_t *timer) {
    stop(timer->data, "the worker ran out of time");
}

/* The job and its answer wait in the socket, so the loop has only the exit to watch. */
static void start(Run *run) {
    int ends[2] = { -1, -1 };
    int result = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0
                     ? -errno
                     : pfx_wire_send(ends[0], &run->job->base, &run->files);
    uv_process_options_t options = {
        .exit_cb = on_exit_of_worker,
        .file = run->workers->path,
        .args = (char *[]){ run->workers->path, NULL },
        .env = run->workers->environment,
        .stdio_count = 1,
        .stdio = &(uv_stdio_container_t){ UV_INHERIT_FD, { .fd = ends[1] } },
    };
    int spawned = uv_spawn(uv_default_loop(), &run->process, &options);

    run->process.data = run;
    run->socket = ends[0];
    run->deadline = pfx_timer_new(run);
    pfx_close(ends[1]);
    pfx_fds_close(&run->files);
    g_clear_pointer(&run->job, pfx_message_free);

    if (!run->failure && (result < 0 || spawned < 0))
        pfx_fail_errno(&run->failure, -(result < 0 ? result : spawned), "cannot start %s",
                       run->workers->path);
    if (spawned < 0) {
        uv_close((uv_handle_t *)&run->process, on_closed);
        return;
    }
    if (run->lane == &run->workers->compiles)
        setpriority(PRIO_PROCESS, run->process.pid, COMPILE_NICENESS);
    uv_timer_start(run->deadline, on_deadline, run->failure ? 0 : TIME_LIMIT_MS, 0);
}

static void start_waiting(Lane *lane) {
    while (lane->waiting.length > 0 && lane->running.length < lane->capacity) {
        g_queue_push_tail(&lane->running, g_queue_pop_head(&lane->waiting));
        start(g_queue_peek_tail(&lane->running));
    }
}

void pfx_workers_run(PfxWorkers *workers, Pfx__Job *job, PfxFds *files, PfxWorkerDone *done,
                     void *data) {
    Run *run = g_new(Run, 1);
    Lane *lane = job->task_case == PFX__JOB__TASK_COMPILE ? &workers->compiles : &workers->quick;

    *run = (Run){ .workers = workers, .lane = lane, .job = job, .done = done, .data = data };
    if (files) {
        run->files = *files;
        files->count = 0;
    }
    g_queue_push_tail(&lane->waiting, run);
    start_waiting(lane);
}

void pfx_workers_cancel(PfxWorkers *workers, const void *data) {
    const GQueue *queues[] = { &workers->quick.waiting, &workers->quick.running,
                               &workers->compiles.waiting, &workers->compiles.running };

    for (size_t i = 0; i < G_N_ELEMENTS(queues); i++)
        for (const GList *at = queues[i]->head; at; at = at->next)
            if (((Run *)at->data)->data == data)
                stop(at->data, "cancelled");
}

/* A worker's answer goes to a user, so it gets none of our environment that it does not need. */
static char **worker_environment(void) {
    g_autoptr(GStrvBuilder) kept = g_strv_builder_new();

    for (char **variable = environ; *variable; variable++)
        if (g_str_has_prefix(*variable, "LD_LIBRARY_PATH=") ||
            g_str_has_prefix(*variable, "OPENBLAS_"))
            g_strv_builder_add(kept, *variable);
    g_strv_builder_add(kept, "OPENBLAS_NUM_THREADS=1");
    return g_strv_builder_end(kept);
}

PfxWorkers *pfx_workers_new(void) {
    PfxWorkers *workers = g_new0(PfxWorkers, 1);

    workers->quick.capacity = QUICK_JOBS;
    workers->compiles.capacity = MAX(g_get_num_processors() / 4, 1);
    workers->path = pfx_private_path("profix-worker");
    workers->environment = worker_environment();
    return workers;
}
