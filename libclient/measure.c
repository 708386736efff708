#include "libclient/measure.h"

#include "libclient/patch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MS = 1000000, MAX_THREADS = 256, MAX_PAIRS = 1000 };

/* After a switch, calls that are under way still run the other version. */
enum { SETTLE_NS = 2 * MS };

/* A mostly idle program may take long to use its share of CPU time; we do not wait for ever. */
enum { MAX_WAIT_NS = 200 * MS, MIN_SLEEP_NS = MS / 2 };

typedef struct {
    clockid_t threads[MAX_THREADS];
    size_t count;
} CpuClock;

static uint64_t read_clock(clockid_t clock) {
    struct timespec now = { 0 };

    clock_gettime(clock, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void find_threads(CpuClock *clock) {
    enum { PER_THREAD_SCHED = 6 }; /* The kernel's encoding, as in pthread_getcpuclockid(). */
    _Alignas(struct dirent64) char entries[MAX_THREADS * 32];
    int tasks = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    ssize_t size = tasks >= 0 ? getdents64(tasks, entries, sizeof entries) : 0;

    clock->count = 0;
    for (ssize_t at = 0; at < size && clock->count < MAX_THREADS;) {
        const struct dirent64 *task = (const struct dirent64 *)(entries + at);

        if (task->d_name[0] != '.')
            clock->threads[clock->count++] =
                (clockid_t)(~(unsigned)strtoul(task->d_name, NULL, 10) << 3 | PER_THREAD_SCHED);
        at += task->d_reclen;
    }
    if (tasks >= 0)
        close(tasks);
}

/* The program's CPU time without ours. The process's clock lags up to a tick behind threads that
 * run on other cores, until their own clocks are read. */
static int64_t program_cpu_ns(const CpuClock *clock) {
    for (size_t i = 0; i < clock->count; i++)
        read_clock(clock->threads[i]);
    return (int64_t)(read_clock(CLOCK_PROCESS_CPUTIME_ID) - read_clock(CLOCK_THREAD_CPUTIME_ID));
}

/* Waits for the program to use @cpu_ns, and sets @used to what it did use. */
static int let_run(const CpuClock *clock, uint64_t cpu_ns, uint64_t *used) {
    uint64_t deadline = read_clock(CLOCK_MONOTONIC) + MAX_WAIT_NS;
    uint64_t nap = cpu_ns / sysconf(_SC_NPROCESSORS_ONLN);
    int64_t start = program_cpu_ns(clock);

    if (clock->count <= 2)
        nap = cpu_ns;
    for (;;) {
        nap = nap < MIN_SLEEP_NS ? MIN_SLEEP_NS : nap > MAX_WAIT_NS ? MAX_WAIT_NS : nap;
        bool go_on = pfx_agent_sleep(nap);
        int64_t so_far = program_cpu_ns(clock) - start;

        *used = so_far > 0 ? so_far : 0;
        if (!go_on)
            return -ECANCELED;
        if (*used >= cpu_ns - cpu_ns / 10 || read_clock(CLOCK_MONOTONIC) >= deadline)
            return 0;
        nap = cpu_ns - *used;
    }
}

static int begin(CpuClock *clock, Pfx__Outcome *outcome) {
    int result = pfx_patch_begin();

    find_threads(clock);
    return result == 0
               ? 0
               : pfx_outcome_fail(outcome, result, "the process cannot patch its own code: %s",
                                  strerrordesc_np(-result));
}

/* What was measured before a pause still counts. */
static int end(int result) {
    int ended = pfx_patch_end();

    return result < 0 && result != -ECANCELED ? result : ended;
}

/* Calls first move into the quiet twin, and then all counters start and stop at one instant. */
int pfx_run_burst(const Pfx__Burst *command, Pfx__Outcome *outcome) {
    const PfxImage *image = pfx_image_find(command->image);
    uint64_t settled;
    CpuClock clock;
    int result;

    if (!image || !image->quiet_text)
        return -EINVAL;
    if ((result = begin(&clock, outcome)) < 0)
        return result;
    if ((result = pfx_patch_route(image, NULL)) == 0 &&
        (result = let_run(&clock, SETTLE_NS, &settled)) == 0 &&
        (result = pfx_patch_count(image)) == 0)
        result = let_run(&clock, command->cpu_ns, &outcome->cpu_ns);
    return end(result);
}

static void add_work(const PfxImage *trial, Pfx__Slice *slice, int sign) {
    slice->progress += sign * pfx_progress;
    for (size_t i = 0; i < trial->unit_count; i++)
        slice->units[i] += sign * __atomic_load_n(&trial->units[i].calls, __ATOMIC_RELAXED);
}

static int run_slice(const CpuClock *clock, const PfxImage *version, const PfxImage *trial,
                     uint64_t cpu_ns, Pfx__Slice **slices, size_t *count) {
    Pfx__Slice *slice = pfx_new_message(&pfx__slice__descriptor);
    uint64_t used;
    int result = -ENOMEM;

    if (slice && (slice->units = calloc(PFX_MAX_UNITS, sizeof(uint64_t))) &&
        (result = pfx_patch_route(version, trial)) == 0 &&
        (result = let_run(clock, SETTLE_NS, &used)) == 0) {
        slice->n_units = trial->unit_count;
        add_work(trial, slice, -1);
        result = let_run(clock, cpu_ns, &slice->cpu_ns);
        add_work(trial, slice, +1);
    }
    if (result == 0) {
        slices[(*count)++] = slice;
    } else if (slice) {
        free(slice->units);
        free(slice);
    }
    return result;
}

int pfx_run_trial(const Pfx__Trial *command, Pfx__Outcome *outcome) {
    const PfxImage *image = pfx_image_find(command->image);
    const PfxImage *baseline = pfx_image_find(command->baseline);
    size_t pairs = command->n_new_first;
    CpuClock clock;
    int result;

    if (!image || (command->baseline && !baseline) || pairs > MAX_PAIRS)
        return -EINVAL;
    if (!(outcome->old_slices = calloc(pairs + 1, sizeof(Pfx__Slice *))) ||
        !(outcome->new_slices = calloc(pairs + 1, sizeof(Pfx__Slice *))))
        return -ENOMEM;
    if ((result = begin(&clock, outcome)) < 0)
        return result;
    for (size_t i = 0; result == 0 && i < 2 * pairs; i++) {
        bool is_new = (i % 2 == 0) == !!command->new_first[i / 2];

        result = is_new ? run_slice(&clock, image, image, command->slice_cpu_ns,
                                    outcome->new_slices, &outcome->n_new_slices)
                        : run_slice(&clock, baseline, image, command->slice_cpu_ns,
                                    outcome->old_slices, &outcome->n_old_slices);
    }
    return end(result);
}
