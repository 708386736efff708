#include "daemon/sampler/program.h"
#include "daemon/sampler/sampler.h"

#include <errno.h>
#include <perf/core.h>
#include <perf/cpumap.h>
#include <perf/evlist.h>
#include <perf/evsel.h>
#include <perf/mmap.h>
#include <perf/threadmap.h>

enum { PAGES_PER_CPU = 64 }; /* A drain interval of the deepest stacks, with room to spare. */

typedef struct {
    PfxSampler base;
    struct perf_evlist *events;
} RingSampler;

/* The layouts that our sample_type gives; see perf_event_open(2). */
typedef struct {
    struct perf_event_header header;
    uint32_t pid, thread;
    uint64_t depth, addresses[];
} SampleRecord;

typedef struct {
    struct perf_event_header header;
    uint64_t id, lost;
} LostRecord;

static void handle_record(const SampleRecord *record, PfxSampleHandler *handle, void *data) {
    PfxSample sample = { (pid_t)record->pid, record->addresses, record->depth, 1 };

    if (sample.depth > 0 && sample.addresses[0] == (uint64_t)PERF_CONTEXT_USER) {
        sample.addresses++;
        sample.depth--;
    }
    if (sample.depth > 0)
        handle(&sample, data);
}

static uint64_t drain(PfxSampler *base, PfxSampleHandler *handle, void *data) {
    struct perf_mmap *ring;
    uint64_t lost = 0;

    perf_evlist__for_each_mmap(((RingSampler *)base)->events, ring, false) {
        if (perf_mmap__read_init(ring) < 0)
            continue;
        for (const struct perf_event_header *header;
             (header = (void *)perf_mmap__read_event(ring));) {
            if (header->type == PERF_RECORD_SAMPLE)
                handle_record((const SampleRecord *)header, handle, data);
            else if (header->type == PERF_RECORD_LOST)
                lost += ((const LostRecord *)header)->lost;
            perf_mmap__consume(ring);
        }
        perf_mmap__read_done(ring);
    }
    return lost;
}

static void enable(PfxSampler *base, bool enabled) {
    (enabled ? perf_evlist__enable : perf_evlist__disable)(((RingSampler *)base)->events);
}

static void free_sampler(PfxSampler *base) {
    perf_evlist__delete(((RingSampler *)base)->events);
    g_free(base);
}

static int print_nothing(enum libperf_print_level level, const char *format, va_list arguments) {
    return 0;
}

static const char *advice_for(int code) {
    switch (code) {
    case EACCES:
        return "sampling takes root, or kernel.perf_event_paranoid at 2 or less";
    case EPERM:
        return "a seccomp filter must allow perf_event_open; give a container CAP_PERFMON";
    case ENOSYS:
        return "sampling takes a kernel with CONFIG_PERF_EVENTS";
    default:
        return "cannot open perf events";
    }
}

bool pfx_sampling_is_forbidden(const GError *failure) {
    return failure->code == EACCES || failure->code == EPERM || failure->code == ENOSYS;
}

PfxSampler *pfx_ring_sampler_open(const struct perf_event_attr *event, const GArray *threads,
                                  GError **error) {
    RingSampler *sampler = g_new(RingSampler, 1);
    struct perf_event_attr with_stacks = *event;

    libperf_init(print_nothing);
    with_stacks.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN;
    with_stacks.sample_max_stack = PFX_SAMPLED_FRAMES;
    with_stacks.exclude_callchain_kernel = true;
    *sampler = (RingSampler){ { "libperf", event->sample_period, drain, enable, free_sampler },
                              perf_evlist__new() };
    perf_evlist__add(sampler->events, perf_evsel__new(&with_stacks));

    /* The kernel maps inherited events only for one CPU at a time. */
    struct perf_cpu_map *cpus = perf_cpu_map__new(NULL);
    struct perf_thread_map *tasks =
        perf_thread_map__new_array((int)threads->len, (pid_t *)threads->data);
    perf_evlist__set_maps(sampler->events, cpus, tasks);
    perf_cpu_map__put(cpus);
    perf_thread_map__put(tasks);

    int result = perf_evlist__open(sampler->events);
    if (result == 0 && perf_evlist__mmap(sampler->events, PAGES_PER_CPU) < 0)
        result = -ENOBUFS;
    if (result == 0)
        return &sampler->base;
    pfx_fail_errno(error, -result, "%s", advice_for(-result));
    free_sampler(&sampler->base);
    return NULL;
}
