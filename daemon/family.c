#include "daemon/family.h"

#include <errno.h>
#include <unistd.h>

enum { ATTEMPTS = 4 };

static GArray *list_family(const PfxProcess *process, GHashTable *taken, GPtrArray *descendants) {
    GArray *threads = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_autoptr(GArray) children = g_array_new(FALSE, FALSE, sizeof(pid_t));

    pfx_process_list_threads(process, threads);
    for (guint i = 0; descendants && i < threads->len; i++) {
        g_array_set_size(children, 0);
        pfx_thread_list_children(g_array_index(threads, pid_t, i), children);
        for (guint j = 0; j < children->len; j++) {
            pid_t pid = g_array_index(children, pid_t, j);
            bool is_free = pid != getpid() && !g_hash_table_contains(taken, &pid);
            PfxProcess *child = is_free ? pfx_process_open(pid, process->owner, NULL) : NULL;

            if (!child)
                continue;
            g_ptr_array_add(descendants, child);
            pfx_process_list_threads(child, threads);
        }
    }
    return threads;
}

static bool has_all(const GArray *threads, const GArray *wanted) {
    g_autoptr(GHashTable) set = g_hash_table_new(g_int_hash, g_int_equal);

    for (guint i = 0; i < threads->len; i++)
        g_hash_table_add(set, &g_array_index(threads, pid_t, i));
    for (guint i = 0; i < wanted->len; i++)
        if (!g_hash_table_contains(set, &g_array_index(wanted, pid_t, i)))
            return false;
    return true;
}

/* A thread inherits events only if its creator had them first, and a program that has just begun
 * is busy making threads. So we open again until the family stood still meanwhile. If it never
 * does, the last attempt misses just the threads that were born during it. */
PfxSampler *pfx_sample_family(PfxProcess *process, GHashTable *taken, bool from_exec,
                              GPtrArray *descendants, GError **error) {
    g_autoptr(GArray) threads = list_family(process, taken, from_exec ? NULL : descendants);

    for (int attempt = 1;; attempt++) {
        g_autoptr(GError) failure = NULL;
        PfxSampler *sampler =
            threads->len > 0 ? pfx_sampler_open(threads, from_exec, &failure) : NULL;
        g_autoptr(GArray) opened = g_steal_pointer(&threads);

        g_ptr_array_set_size(descendants, 0);
        threads = list_family(process, taken, from_exec ? NULL : descendants);
        bool is_there = opened->len > 0 && pfx_process_is_owned(process);
        if (sampler && is_there && (attempt == ATTEMPTS || has_all(opened, threads)))
            return sampler;
        if (sampler)
            sampler->free(sampler);

        if (!is_there) {
            pfx_fail_errno(error, ESRCH, "cannot follow process %d", process->pid);
            return NULL;
        }
        if (failure && (failure->code != ESRCH || attempt == ATTEMPTS)) {
            g_propagate_prefixed_error(error, g_steal_pointer(&failure),
                                       "process %d: ", process->pid);
            return NULL;
        }
    }
}
