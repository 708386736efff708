#include "daemon/bpf_program.h"
#include "daemon/sampler/program.h"
#include "daemon/sampler/sampler.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

PFX_EMBED(bpf_program, PFX_EMBEDDED);

enum { STACKS_PER_READ = 256, MOST_IN_A_WINDOW = 2048 };
static const ino_t FIRST_PID_NAMESPACE = 0xEFFFFFFC; /* PROC_PID_INIT_INO */

/* Each sampler has its own map, so that no program can crowd out another's samples. */
typedef struct {
    PfxSampler base;
    struct bpf_object *object;
    int stacks, losses;
    GArray *events;
    uint64_t lost_so_far;
} BpfSampler;

static uint64_t drain(PfxSampler *base, PfxSampleHandler *handle, void *data) {
    BpfSampler *sampler = (BpfSampler *)base;
    g_autofree PfxBpfStack *stacks = g_new(PfxBpfStack, STACKS_PER_READ);
    uint64_t counts[STACKS_PER_READ], position = 0, total_lost;

    for (int result = 0, reads = 0; result == 0; reads++) {
        uint32_t found = STACKS_PER_READ;

        result = bpf_map_lookup_and_delete_batch(sampler->stacks, reads ? &position : NULL,
                                                 &position, stacks, counts, &found, NULL);
        for (uint32_t i = 0; (result == 0 || result == -ENOENT) && i < found; i++)
            if (counts[i] > 0)
                handle(&(PfxSample){ (pid_t)stacks[i].pid, (const uint64_t *)stacks[i].addresses,
                                     stacks[i].depth, counts[i] },
                       data);
    }
    if (bpf_map_lookup_elem(sampler->losses, &(uint32_t){ 0 }, &total_lost) < 0)
        return 0;
    uint64_t lost = total_lost - sampler->lost_so_far;
    sampler->lost_so_far = total_lost;
    return lost;
}

static void enable(PfxSampler *base, bool enabled) {
    const GArray *events = ((BpfSampler *)base)->events;

    for (guint i = 0; i < events->len; i++)
        ioctl(g_array_index(events, int, i),
              enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

static void free_sampler(PfxSampler *base) {
    BpfSampler *sampler = (BpfSampler *)base;

    for (guint i = 0; i < sampler->events->len; i++)
        close(g_array_index(sampler->events, int, i));
    g_array_unref(sampler->events);
    bpf_object__close(sampler->object);
    g_free(sampler);
}

static bool load(BpfSampler *sampler) {
    /* Twice what all cores can deliver between two drains, or in one short window. */
    uint32_t capacity =
        MIN(2 * PFX_NS_PER_MS * PFX_DRAIN_INTERVAL_MS / sampler->base.period_ns, MOST_IN_A_WINDOW) *
        sysconf(_SC_NPROCESSORS_ONLN);

    libbpf_set_print(NULL);
    if (!(sampler->object =
              bpf_object__open_mem(bpf_program, bpf_program_end - bpf_program, NULL)) ||
        bpf_map__set_max_entries(bpf_object__find_map_by_name(sampler->object, "stacks"),
                                 capacity) < 0 ||
        bpf_object__load(sampler->object) < 0)
        return false;
    sampler->stacks = bpf_object__find_map_fd_by_name(sampler->object, "stacks");
    sampler->losses = bpf_object__find_map_fd_by_name(sampler->object, "losses");
    return true;
}

static bool attach(BpfSampler *sampler, const struct perf_event_attr *event, pid_t thread) {
    int program = bpf_program__fd(bpf_object__next_program(sampler->object, NULL));
    int fd = (int)syscall(SYS_perf_event_open, event, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);

    if (fd < 0)
        return errno == ESRCH;
    g_array_append_val(sampler->events, fd);
    return ioctl(fd, PERF_EVENT_IOC_SET_BPF, program) == 0;
}

/* eBPF has no helper that gives a nested namespace's process the pid that it has in ours. */
static bool sees_our_pids(void) {
    struct stat pid_namespace;

    return stat("/proc/self/ns/pid", &pid_namespace) < 0 ||
           pid_namespace.st_ino == FIRST_PID_NAMESPACE;
}

PfxSampler *pfx_bpf_sampler_open(const struct perf_event_attr *event, const GArray *threads) {
    BpfSampler *sampler = g_new(BpfSampler, 1);

    *sampler = (BpfSampler){ { "ebpf", event->sample_period, drain, enable, free_sampler },
                             .events = g_array_new(FALSE, FALSE, sizeof(int)) };
    bool ok = sees_our_pids() && load(sampler);
    for (guint i = 0; ok && i < threads->len; i++)
        ok = attach(sampler, event, g_array_index(threads, pid_t, i));
    if (ok)
        return &sampler->base;
    free_sampler(&sampler->base);
    return NULL;
}
