#include "daemon/sampler/sampler.h"

#include <errno.h>

enum { ATTEMPTS = 5 };

static GArray *list_threads(pid_t pid) {
    g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
    g_autoptr(GDir) tasks = g_dir_open(path, 0, NULL);
    GArray *threads = g_array_new(FALSE, FALSE, sizeof(pid_t));

    for (const char *name; tasks && (name = g_dir_read_name(tasks));) {
        pid_t thread = (pid_t)g_ascii_strtoll(name, NULL, 10);

        g_array_append_val(threads, thread);
    }
    return threads;
}

PfxSampler *pfx_sampler_open(pid_t pid, bool from_exec, GError **error) {
    const struct perf_event_attr event = {
        .size = sizeof event,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = PFX_SAMPLE_PERIOD_NS,
        .inherit = true,
        .exclude_kernel = true,
        .exclude_hv = true,
        .disabled = true,
        .enable_on_exec = from_exec,
    };
    g_autoptr(GError) failure = NULL;
    PfxSampler *sampler = NULL;

    /* A thread may end between the listing and the opening. */
    for (int i = 0; !sampler && i < ATTEMPTS && (!failure || failure->code == ESRCH); i++) {
        g_autoptr(GArray) threads = list_threads(pid);

        g_clear_error(&failure);
        if (threads->len == 0)
            pfx_fail(&failure, "it has ended");
        else if (!(sampler = pfx_bpf_sampler_open(&event, threads, NULL)))
            sampler = pfx_ring_sampler_open(&event, threads, &failure);
    }
    if (!sampler)
        pfx_fail(error, "cannot sample process %d: %s%s", pid, failure->message,
                 failure->code == EACCES || failure->code == EPERM
                     ? " (run profixd as root, or set kernel.perf_event_paranoid to 2)"
                     : "");
    else if (!from_exec)
        sampler->enable(sampler, true);
    return sampler;
}
