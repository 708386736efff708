#include "daemon/workers.h"

#include "common/paths.h"
#include "daemon/budget.h"
#include "daemon/process.h"

#include <errno.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum { TIME_LIMIT_MS = 20 * 60 * 1000, MAX_RESULT_BYTES = 512 << 20, QUICK_JOBS = 4 };

/* A machine that is never idle has the most to gain. So a compile that gets next to no time at idle
 * priority goes on at a niceness that leaves it a tenth of a core. */
enum { WATCH_MS = 2000, STARVED_CPU_MS = 40, STARVED_NICENESS = 10 };

/* Compiles wait in a lane of their own, so that they never hold up a query. */
typedef struct {
    GQueue waiting, running;
    guint capacity;
} Lane;

struct PfxWorkers {
    Lane quick, compiles, forced; /* A program waits for the last kind. */
    PfxBudget budget;
    uv_timer_t *budget_timer;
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
    uv_timer_t *watch;
    uint64_t started_ms, cpu_ms;
    bool was_starved, must_restart;
    GError *failure;
} Run;

static void start(Run *run);
static void start_waiting(PfxWorkers *workers);

static uint64_t now_ms(void) {
    return uv_now(uv_default_loop());
}

static void charge(Run *run, uint64_t cpu_ms) {
    if (run->lane == &run->workers->compiles && cpu_ms > run->cpu_ms)
        pfx_budget_spend(&run->workers->budget, now_ms(), cpu_ms - run->cpu_ms);
    run->cpu_ms = cpu_ms;
}

static Pfx__Result *result_of(const Run *run) {
    ProtobufCMessage *message;

    if (!run->failure && pfx_wire_receive(run->socket, &pfx__result__descriptor, MAX_RESULT_BYTES,
                                          &message, NULL) == 0)
        return (Pfx__Result *)message;
    Pfx__Result *result = pfx_message_new(&pfx__result__descriptor);
    result->error = g_strdup(run->failure ? run->failure->message : "the worker gave no answer");
    return result;
}

static void on_closed(uv_handle_t *process) {
    Run *run = process->data;
    PfxWorkers *workers = run->workers;
    Pfx__Result *result = run->must_restart && !run->failure ? NULL : result_of(run);

    pfx_close(run->socket);
    g_clear_pointer(&run->watch, pfx_handle_close);
    if (!result) {
        run->must_restart = false;
        start(run);
        return;
    }
    charge(run, (uint64_t)(CLAMP(result->cpu_seconds, 0, TIME_LIMIT_MS / 1e3) * 1e3));
    g_queue_remove(&run->lane->running, run);
    pfx_fds_close(&run->files);
    pfx_message_free(run->job);
    run->done(result, run->data);
    g_clear_error(&run->failure);
    g_free(run);
    start_waiting(workers);
}

static void on_exit_of_worker(uv_process_t *process, int64_t status, int signal) {
    Run *run = process->data;

    if (signal && !run->failure && !run->must_restart)
        pfx_fail(&run->failure, "the worker ended: %s", g_strsignal(signal));
    uv_close((uv_handle_t *)process, on_closed);
}

static void kill_worker(Run *run) {
    if (run->watch && !uv_is_closing((uv_handle_t *)&run->process))
        uv_process_kill(&run->process, SIGKILL);
}

static void stop(Run *run, const char *reason) {
    if (!run->failure)
        pfx_fail(&run->failure, "%s", reason);
    kill_worker(run);
}

static bool set_priority(const Run *run) {
    return setpriority(PRIO_PROCESS, run->process.pid, STARVED_NICENESS) == 0 &&
           sched_setscheduler(run->process.pid, run->was_starved ? SCHED_BATCH : SCHED_IDLE,
                              &(struct sched_param){ 0 }) == 0;
}

static void watch(uv_timer_t *timer) {
    Run *run = timer->data;
    uint64_t before_ms = run->cpu_ms;

    charge(run, MAX(pfx_cpu_ns_of(run->process.pid) / PFX_NS_PER_MS, before_ms));
    if (run->failure || now_ms() - run->started_ms > TIME_LIMIT_MS) {
        stop(run, "the worker ran out of time");
    } else if (run->lane == &run->workers->compiles && !run->was_starved &&
               run->cpu_ms - before_ms < STARVED_CPU_MS) {
        run->was_starved = true;
        run->must_restart = !set_priority(run); /* Leaving idle priority takes privilege. */
        if (run->must_restart)
            kill_worker(run);
    }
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
    run->watch = pfx_timer_new(run);
    run->started_ms = now_ms();
    run->cpu_ms = 0;
    pfx_close(ends[1]);

    if (!run->failure && (result < 0 || spawned < 0))
        pfx_fail_errno(&run->failure, -(result < 0 ? result : spawned), "cannot start %s",
                       run->workers->path);
    if (spawned < 0) {
        uv_close((uv_handle_t *)&run->process, on_closed);
        return;
    }
    if (run->lane == &run->workers->compiles)
        set_priority(run);
    uv_timer_start(run->watch, watch, run->failure ? 0 : WATCH_MS, WATCH_MS);
}

static void on_budget(uv_timer_t *timer) {
    start_waiting(timer->data);
}

/* A rescue undoes a slowdown of our own making, so it waits for no budget. */
static bool may_start(PfxWorkers *workers, const Run *run) {
    uint64_t wait_ms = pfx_budget_wait_ms(&workers->budget, now_ms());

    if (!run || run->lane->running.length >= run->lane->capacity)
        return false;
    if (wait_ms == 0 || run->lane != &workers->compiles ||
        run->job->task_case == PFX__JOB__TASK_RESCUE)
        return true;
    uv_timer_start(workers->budget_timer, on_budget, wait_ms, 0);
    return false;
}

static void start_waiting(PfxWorkers *workers) {
    Lane *lanes[] = { &workers->quick, &workers->compiles, &workers->forced };

    for (size_t i = 0; i < G_N_ELEMENTS(lanes); i++)
        while (may_start(workers, g_queue_peek_head(&lanes[i]->waiting))) {
            g_queue_push_tail(&lanes[i]->running, g_queue_pop_head(&lanes[i]->waiting));
            start(g_queue_peek_tail(&lanes[i]->running));
        }
}

void pfx_workers_run(PfxWorkers *workers, Pfx__Job *job, PfxFds *files, PfxWorkerDone *done,
                     void *data) {
    bool is_rescue = job->task_case == PFX__JOB__TASK_RESCUE;
    bool is_compile = job->task_case == PFX__JOB__TASK_COMPILE;
    Lane *lane = is_compile && job->compile->whole ? &workers->forced
                 : is_compile || is_rescue         ? &workers->compiles
                                                   : &workers->quick;
    Run *run = g_new(Run, 1);

    *run = (Run){ .workers = workers, .lane = lane, .job = job, .done = done, .data = data };
    if (files) {
        run->files = *files;
        files->count = 0;
    }
    g_queue_push_nth(&lane->waiting, run, is_rescue ? 0 : -1);
    start_waiting(workers);
}

void pfx_workers_cancel(PfxWorkers *workers, const void *data) {
    const GQueue *queues[] = { &workers->compiles.waiting, &workers->compiles.running,
                               &workers->forced.waiting, &workers->forced.running };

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

    workers->budget_timer = pfx_timer_new(workers);
    workers->quick.capacity = QUICK_JOBS;
    workers->forced.capacity = MAX(g_get_num_processors() / 2, 1);
    workers->compiles.capacity = MAX(g_get_num_processors() / 4, 1);
    workers->path = pfx_private_path("profix-worker");
    workers->environment = worker_environment();
    return workers;
}
