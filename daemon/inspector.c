#include "daemon/inspector.h"

#include "daemon/debug_files.h"
#include "daemon/recorder.h"
#include "daemon/tuner/tuner.h"
#include "daemon/workers.h"

#include <fcntl.h>

enum { FORGET_AFTER_MS = 10 * 60 * 1000 };

struct PfxInspector {
    GHashTable *entries;
    unsigned pending;
};

typedef struct {
    uid_t owner;
    struct stat identity;
    Pfx__Inspection *inspection;
    uint64_t used_ms;

    /* While it is under way. */
    PfxDaemon *daemon;
    PfxFile *file, *debug_file;
    PfxDebugSearch search;
    Pfx__Inspection *latest;
} Entry;

static guint hash_entry(const void *entry) {
    return ((const Entry *)entry)->identity.st_ino;
}

static gboolean entries_equal(const void *left, const void *right) {
    const Entry *a = left, *b = right;

    return a->owner == b->owner && pfx_is_same_version(&a->identity, &b->identity);
}

static void free_entry(void *entry) {
    pfx_message_free(((Entry *)entry)->inspection);
    g_free(entry);
}

static gboolean is_unused(void *key, void *value, void *data) {
    const Entry *entry = key;

    return entry->inspection && uv_now(uv_default_loop()) - entry->used_ms > FORGET_AFTER_MS;
}

static void forget_unused(uv_timer_t *timer) {
    g_hash_table_foreach_remove(((PfxInspector *)timer->data)->entries, is_unused, NULL);
}

PfxInspector *pfx_inspector_new(void) {
    PfxInspector *inspector = g_new0(PfxInspector, 1);

    inspector->entries = g_hash_table_new_full(hash_entry, entries_equal, free_entry, NULL);
    uv_timer_start(pfx_timer_new(inspector), forget_unused, FORGET_AFTER_MS, FORGET_AFTER_MS);
    return inspector;
}

bool pfx_inspector_is_idle(const PfxInspector *inspector) {
    return inspector->pending == 0;
}

static void finish(void *data, const GError *failure) {
    Entry *entry = data;
    g_autoptr(GList) processes = g_hash_table_get_values(entry->daemon->processes);

    entry->inspection = g_steal_pointer(&entry->latest);
    if (failure)
        entry->inspection->lack = g_strdup(failure->message);
    entry->daemon->inspector->pending--;
    g_clear_pointer(&entry->file, pfx_file_unref);
    g_clear_pointer(&entry->debug_file, pfx_file_unref);
    pfx_debug_search_clear(&entry->search);
    for (const GList *at = processes; at; at = at->next)
        if (((PfxProcess *)at->data)->agent)
            pfx_tuner_update(((PfxProcess *)at->data)->agent);
}

static bool store_debug_file(PfxStore *store, void *data, GError **error) {
    const Entry *entry = data;

    return pfx_store_add_debug_file(store, entry->owner, entry->file, entry->debug_file, error);
}

static void run_worker(Entry *entry);

static void on_inspected(Pfx__Result *owned, void *data) {
    g_autoptr(Pfx__Result) result = owned;
    Entry *entry = data;

    if (result->inspection && !*result->error) {
        pfx_message_free(entry->latest);
        entry->latest = g_steal_pointer(&result->inspection);
    } else if (!entry->latest) {
        entry->latest = pfx_message_new(&pfx__inspection__descriptor);
        entry->latest->lack = g_strdup(*result->error ? result->error : "the worker said nothing");
    }
    const Pfx__Inspection *latest = entry->latest;
    if (!latest->needs_debug_file && entry->debug_file) {
        pfx_recorder_run(entry->daemon->recorder, store_debug_file, finish, entry);
        return;
    }
    g_clear_pointer(&entry->debug_file, pfx_file_unref);
    if (latest->needs_debug_file &&
        (entry->debug_file = pfx_debug_search_next(&entry->search, entry->file, latest)))
        run_worker(entry);
    else
        finish(entry, NULL);
}

static void run_worker(Entry *entry) {
    Pfx__Job *job = pfx_message_new(&pfx__job__descriptor);
    PfxFds files = { 1, { fcntl(entry->file->fd, F_DUPFD_CLOEXEC, 0) } };

    if (entry->debug_file)
        files.fds[files.count++] = fcntl(entry->debug_file->fd, F_DUPFD_CLOEXEC, 0);
    job->task_case = PFX__JOB__TASK_INSPECT;
    pfx_workers_run(entry->daemon->workers, job, &files, on_inspected, entry);
}

static Entry *find(const PfxProcess *process, const PfxFile *file) {
    Entry *entry =
        g_hash_table_lookup(process->session->daemon->inspector->entries,
                            &(Entry){ .owner = process->owner, .identity = file->opened });

    if (entry)
        entry->used_ms = uv_now(uv_default_loop());
    return entry;
}

void pfx_inspect(const PfxProcess *process, PfxFile *file) {
    PfxDaemon *daemon = process->session->daemon;

    if (file->fd < 0 || file->origin || find(process, file))
        return;
    Entry *entry = g_new(Entry, 1);
    *entry = (Entry){ process->owner,
                      file->opened,
                      .used_ms = uv_now(uv_default_loop()),
                      .daemon = daemon,
                      .file = pfx_file_ref(file),
                      .search = pfx_debug_search_begin(process) };
    g_hash_table_add(daemon->inspector->entries, entry);
    daemon->inspector->pending++;
    run_worker(entry);
}

const Pfx__Inspection *pfx_inspection_of(const PfxProcess *process, const PfxFile *file) {
    const Entry *entry = find(process, file);

    return entry ? entry->inspection : NULL;
}
