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
enum { MAX_WAIT_NS = 200 * MS, MIN_SLEEP_NS = MS / 2, MAX_SLEEP_NS = 20 * MS };
enum { IDLE_NS = MS / 10, PROBE_NS = 50 * MS };

typedef struct {
    clockid_t threads[MAX_THREADS];
    size_t count;
} CpuClock;

uint64_t pfx_read_clock(clockid_t clock) {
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
        pfx_read_clock(clock->threads[i]);
    return (int64_t)(pfx_read_clock(CLOCK_PROCESS_CPUTIME_ID) -
                     pfx_read_clock(CLOCK_THREAD_CPUTIME_ID));
}

/* Waits for the program to use @cpu_ns, and sets @used to what it did use. */
static int let_run(const CpuClock *clock, uint64_t cpu_ns, uint64_t *used) {
    uint64_t deadline = pfx_read_clock(CLOCK_MONOTONIC) + MAX_WAIT_NS;
    uint64_t nap = cpu_ns / sysconf(_SC_NPROCESSORS_ONLN);
    int64_t start = program_cpu_ns(clock);

    if (clock->count <= 2)
        nap = cpu_ns;
    for (;;) {
        nap = nap < MIN_SLEEP_NS ? MIN_SLEEP_NS : nap > MAX_SLEEP_NS ? MAX_SLEEP_NS : nap;
        bool go_on = pfx_patch_sleep(nap) == 0 && !pfx_agent_is_interrupted();
        int64_t so_far = program_cpu_ns(clock) - start;

        *used = so_far > 0 ? so_far : 0;
        if (!go_on)
            return -ECANCELED;
        if (*used >= cpu_ns - cpu_ns / 10)
            return 0;
        if (pfx_read_clock(CLOCK_MONOTONIC) >= deadline)
            return *used < IDLE_NS ? -ECANCELED : 0;
        nap = cpu_ns - *used;
    }
}

/* What was measured before an interruption still counts. */
static int end(int result) {
    int ended = pfx_patch_end_detour();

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
    find_threads(&clock);
    PfxDetour detour = { image->module, image, NULL, false };
    if ((result = pfx_patch_detour(&detour)) < 0 ||
        (result = let_run(&clock, SETTLE_NS, &settled)) < 0)
        return end(result);
    detour.is_counting = true;
    if ((result = pfx_patch_detour(&detour)) == 0)
        result = let_run(&clock, command->cpu_ns, &outcome->cpu_ns);
    return end(result);
}

int pfx_run_probe(const Pfx__Probe *command, Pfx__Outcome *outcome) {
    const PfxImage *image = pfx_image_find(command->image);
    CpuClock clock;

    if (!image)
        return -EINVAL;
    if (!(outcome->passes = calloc(image->escape_count + 1, sizeof(uint64_t))))
        return -ENOMEM;
    find_threads(&clock);
    pfx_image_arm_escapes(image, true);
    let_run(&clock, PROBE_NS, &outcome->cpu_ns);
    pfx_image_arm_escapes(image, image->is_rescued);
    for (; outcome->n_passes < image->escape_count; outcome->n_passes++) {
        PfxEscape *loop = &image->escapes->loops[outcome->n_passes];
        uint64_t passes = __atomic_exchange_n(&loop->passes, 0, __ATOMIC_RELAXED);

        outcome->passes[outcome->n_passes] = loop->resume ? 0 : passes;
    }
    return 0;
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
        (result = pfx_patch_detour(&(PfxDetour){ trial->module, version, trial, false })) == 0 &&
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
    int result = 0;

    if (!image || (command->baseline && (!baseline || baseline->module != image->module)) ||
        pairs > MAX_PAIRS)
        return -EINVAL;
    if (!(outcome->old_slices = calloc(pairs + 1, sizeof(Pfx__Slice *))) ||
        !(outcome->new_slices = calloc(pairs + 1, sizeof(Pfx__Slice *))))
        return -ENOMEM;
    find_threads(&clock);
    for (size_t i = 0; result == 0 && i < 2 * pairs; i++) {
        bool is_new = (i % 2 == 0) == !!command->new_first[i / 2];

        result = is_new ? run_slice(&clock, image, image, command->slice_cpu_ns,
                                    outcome->new_slices, &outcome->n_new_slices)
                        : run_slice(&clock, baseline, image, command->slice_cpu_ns,
                                    outcome->old_slices, &outcome->n_old_slices);
    }
    return end(result);
}
