#include "daemon/sampler/sampler.h"

PfxSampler *pfx_sampler_open(const GArray *threads, uint64_t period_ns, bool from_exec,
                             GError **error) {
    const struct perf_event_attr event = {
        .size = sizeof event,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = period_ns,
        .inherit = true,
        .exclude_kernel = true,
        .exclude_hv = true,
        .disabled = true,
        .enable_on_exec = from_exec,
    };
    PfxSampler *sampler = pfx_bpf_sampler_open(&event, threads);

    if (!sampler)
        sampler = pfx_ring_sampler_open(&event, threads, error);
    if (sampler && !from_exec)
        sampler->enable(sampler, true);
    return sampler;
}
