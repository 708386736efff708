#include "daemon/family.h"

#include <errno.h>
#include <unistd.h>

enum { ATTEMPTS = 4 };

static GArray *list_threads(const PfxFamily *family, GPtrArray *descendants) {
    uid_t owner = ((const PfxProcess *)family->processes->pdata[0])->owner;
    GArray *threads = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_autoptr(GArray) children = g_array_new(FALSE, FALSE, sizeof(pid_t));

    g_ptr_array_set_size(descendants, 0);
    for (guint i = 0; i < family->processes->len; i++)
        if (pfx_process_is_owned(family->processes->pdata[i]))
            pfx_process_list_threads(family->processes->pdata[i], threads);
    for (guint i = 0; !family->from_exec && i < threads->len; i++) {
        g_array_set_size(children, 0);
        pfx_thread_list_children(g_array_index(threads, pid_t, i), children);
        for (guint j = 0; j < children->len; j++) {
            pid_t pid = g_array_index(children, pid_t, j);
            bool is_free = pid != getpid() && !g_hash_table_contains(family->taken, &pid);
            PfxProcess *child = is_free ? pfx_process_open(pid, owner, NULL) : NULL;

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
PfxSampler *pfx_sample_family(const PfxFamily *family, PfxRelatives *found, GError **error) {
    found->descendants = g_ptr_array_new_with_free_func((GDestroyNotify)pfx_process_free);
    found->threads = list_threads(family, found->descendants);

    for (int attempt = 1; found->threads->len > 0; attempt++) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(GArray) opened = found->threads;
        PfxSampler *sampler =
            pfx_sampler_open(opened, family->period_ns, family->from_exec, &failure);

        found->threads = list_threads(family, found->descendants);
        if (sampler && found->threads->len > 0 &&
            (attempt >= ATTEMPTS || has_all(opened, found->threads)))
            return sampler;
        if (sampler) {
            sampler->free(sampler);
        } else if (failure->code != ESRCH || attempt >= ATTEMPTS) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
    }
    pfx_fail_errno(error, ESRCH, "cannot sample it");
    return NULL;
}

void pfx_relatives_clear(PfxRelatives *relatives) {
    g_clear_pointer(&relatives->descendants, g_ptr_array_unref);
    g_clear_pointer(&relatives->threads, g_array_unref);
}
