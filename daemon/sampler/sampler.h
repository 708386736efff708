/* Samples the user-space stacks of some threads, and of the threads and processes that they start.
 */
#pragma once

#include "common/common.h"

#include <linux/perf_event.h>
#include <sys/types.h>

#define PFX_SAMPLED_EVENT "cpu-clock"

/* A session starts fast, to find hotspots soon, and then settles. Where bursts count, samples have
 * little left to tell. Prime rates do not fall in step with the program's own timers. */
enum {
    PFX_STARTING_PERIOD_NS = 1000000000 / 499,
    PFX_STEADY_PERIOD_NS = 1000000000 / 199,
    PFX_BESIDE_BURSTS_PERIOD_NS = 1000000000 / 47,
    PFX_DRAIN_INTERVAL_MS = 500,
};

typedef struct {
    pid_t pid;
    const uint64_t *addresses; /* Innermost first. */
    size_t depth;
    uint64_t count;
} PfxSample;

typedef void PfxSampleHandler(const PfxSample *sample, void *data);

typedef struct PfxSampler PfxSampler;
struct PfxSampler {
    const char *name;
    uint64_t period_ns;
    uint64_t (*drain)(PfxSampler *sampler, PfxSampleHandler *handle,
                      void *data); /* Returns losses. */
    void (*enable)(PfxSampler *sampler, bool enabled);
    void (*free)(PfxSampler *sampler);
};

/* Uses eBPF where we have the privilege, else a ring buffer. */
PfxSampler *pfx_sampler_open(const GArray *threads, uint64_t period_ns, bool from_exec,
                             GError **error);

bool pfx_sampling_is_forbidden(const GError *failure);

PfxSampler *pfx_bpf_sampler_open(const struct perf_event_attr *event, const GArray *threads);
PfxSampler *pfx_ring_sampler_open(const struct perf_event_attr *event, const GArray *threads,
                                  GError **error);
