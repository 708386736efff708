#include "profile/counts.h"
#include "store/database.h"

#include <glib/gstdio.h>

typedef struct {
    PfxStore *store;
    const PfxBatch *batch;
    GHashTable *binary_ids;
    int64_t program, window;
} Writer;

static int64_t binary_id(const Writer *writer, const PfxFile *file) {
    int64_t id = (intptr_t)g_hash_table_lookup(writer->binary_ids, file);

    if (id)
        return id;
    id = pfx_store_keep_file(writer->store, writer->batch->owner, file);
    g_hash_table_insert(writer->binary_ids, (PfxFile *)file, GSIZE_TO_POINTER(id));
    PFX_SQL_RUN(writer->store,
                "INSERT OR IGNORE INTO window_binaries SELECT ?1, id FROM binaries"
                " WHERE id IN (?2, (SELECT origin FROM binaries WHERE id = ?2))",
                "ii", writer->window, id);
    return id;
}

static void write_stack(const Writer *writer, const PfxStack *stack) {
    uint64_t callers[2 * PFX_MAX_STACK] = { 0 };
    size_t words = 0;

    for (uint32_t i = 1; i < stack->depth; i++) {
        callers[words++] = GUINT64_TO_LE(binary_id(writer, stack->frames[i].file));
        callers[words++] = GUINT64_TO_LE(stack->frames[i].offset);
    }
    int64_t binary = binary_id(writer, stack->frames[0].file);
    int64_t id =
        PFX_SQL_RUN(writer->store,
                    "INSERT INTO stacks(binary, offset, callers, truncated) VALUES(?, ?, ?, ?)"
                    " ON CONFLICT DO UPDATE SET id = id RETURNING id",
                    "iibi", binary, stack->frames[0].offset, callers, words * sizeof *callers,
                    (int64_t)stack->truncated);
    PFX_SQL_RUN(writer->store,
                "INSERT INTO samples VALUES(?, ?, ?) ON CONFLICT DO UPDATE SET count = count + "
                "excluded.count",
                "iii", writer->window, id, stack->count);
}

static void write_counts(const Writer *writer, int64_t binary, const Pfx__FunctionCounts *more) {
    PfxStore *store = writer->store;
    sqlite3_stmt *stored =
        pfx_sql(store, "SELECT data FROM counts WHERE window = ? AND binary = ? AND function = ?",
                "iii", writer->window, binary, more->function);
    g_autoptr(Pfx__FunctionCounts) total =
        pfx_sql_row(store, stored) ? pfx_sql_counts(store, stored, 0) : NULL;
    const Pfx__FunctionCounts *counts = total && pfx_counts_add(total, more) ? total : more;
    g_autofree uint8_t *data = g_malloc(pfx__function_counts__get_packed_size(counts) + 1);
    size_t size = pfx__function_counts__pack(counts, data);

    PFX_SQL_RUN(
        store,
        "INSERT INTO counts VALUES(?, ?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data",
        "iiib", writer->window, binary, more->function, data, size);
}

static void write_window(Writer *writer) {
    const PfxBatch *batch = writer->batch;
    g_autoptr(GList) stacks = g_hash_table_get_keys(batch->stacks);
    g_autoptr(GList) files = g_hash_table_get_keys(batch->counts);
    uint64_t samples = 0;

    for (const GList *at = stacks; at; at = at->next)
        samples += ((const PfxStack *)at->data)->count;
    if (samples + batch->lost + batch->bursts == 0)
        return;
    writer->window = PFX_SQL_RUN(
        writer->store,
        "INSERT INTO windows(program, start, seconds, event, period_ns, samples, lost, bursts, "
        "burst_ns)"
        " VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
        " samples = samples + excluded.samples, lost = lost + excluded.lost,"
        " bursts = bursts + excluded.bursts, burst_ns = burst_ns + excluded.burst_ns RETURNING id",
        "iiisiiiii", writer->program, batch->time - batch->time % PFX_WINDOW_SECONDS,
        (int64_t)PFX_WINDOW_SECONDS, batch->event, batch->period_ns, samples, batch->lost,
        batch->bursts, batch->burst_ns);

    for (const GList *at = stacks; at; at = at->next)
        write_stack(writer, at->data);
    for (const GList *file = files; file; file = file->next) {
        g_autoptr(GList) functions =
            g_hash_table_get_values(g_hash_table_lookup(batch->counts, file->data));

        for (const GList *at = functions; at; at = at->next)
            write_counts(writer, binary_id(writer, file->data), at->data);
    }
}

static void write_jit_history(const Writer *writer) {
    static const char *const states[] = { [PFX_INSTALLED] = "installed",
                                          [PFX_KEPT] = "kept",
                                          [PFX_REVERTED] = "reverted",
                                          [PFX_QUARANTINED] = "quarantined" };
    const PfxBatch *batch = writer->batch;
    GHashTableIter notes;
    char *subject, *sentence;

    for (guint i = 0; i < batch->generations->len; i++) {
        const PfxGeneration *it = &g_array_index(batch->generations, PfxGeneration, i);

        PFX_SQL_RUN(writer->store, "REPLACE INTO generations VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    "iiiiifsffs", it->id, writer->program, it->time, (int64_t)it->pid,
                    (int64_t)it->functions, it->compile_seconds, states[it->state], it->cost,
                    it->cost_error, it->recipes);
    }
    for (guint i = 0; i < batch->log->len; i++) {
        const PfxLogEntry *it = &g_array_index(batch->log, PfxLogEntry, i);

        PFX_SQL_RUN(writer->store, "INSERT INTO log VALUES(NULL, ?, ?, ?, ?)", "iiis",
                    writer->program, it->time, (int64_t)it->pid, it->sentence);
    }
    g_hash_table_iter_init(&notes, batch->notes);
    while (g_hash_table_iter_next(&notes, (void **)&subject, (void **)&sentence))
        PFX_SQL_RUN(writer->store, "REPLACE INTO notes VALUES(?, ?, ?, ?)", "issi", writer->program,
                    subject, sentence, batch->time);
}

bool pfx_store_add(PfxStore *store, const PfxBatch *batch, GError **error) {
    g_autoptr(GHashTable) binary_ids = g_hash_table_new(NULL, NULL);
    Writer writer = { store, batch, binary_ids, 0, 0 };

    pfx_sql_begin(store, true);
    writer.program = PFX_SQL_RUN(
        store,
        "INSERT INTO programs(owner, name, sampler) VALUES(?, ?, ?)"
        " ON CONFLICT DO UPDATE SET sampler = iif(?3 = 'none', sampler, ?3) RETURNING id",
        "iss", (int64_t)batch->owner, batch->program, batch->sampler);
    write_window(&writer);
    write_jit_history(&writer);
    return pfx_sql_commit(store, error);
}

/* Under the write lock, so that no other daemon is between copying a file and naming it. */
static void delete_unused_files(PfxStore *store) {
    g_autofree char *path = pfx_store_file_path(store, "");
    g_autoptr(GDir) dir = g_dir_open(path, 0, NULL);

    for (const char *digest; dir && (digest = g_dir_read_name(dir));) {
        g_autofree char *file = pfx_store_file_path(store, digest);

        if (!PFX_SQL_RUN(store,
                         "SELECT 1 FROM binaries WHERE digest = ?1"
                         " UNION SELECT 1 FROM debug_files WHERE debug_digest = ?1",
                         "s", digest) &&
            !store->failure)
            g_unlink(file);
    }
}

bool pfx_store_expire(PfxStore *store, GError **error) {
#define OLDEST_KEPT(table)                                                                         \
    "(SELECT max(start) - ?1 FROM windows w WHERE w.program = " table ".program)"
    pfx_sql_begin(store, true);
    PFX_SQL_RUN(store, "DELETE FROM notes WHERE time < " OLDEST_KEPT("notes"), "i",
                (int64_t)PFX_RETENTION_SECONDS);
    PFX_SQL_RUN(store, "DELETE FROM generations WHERE time < " OLDEST_KEPT("generations"), "i",
                (int64_t)PFX_RETENTION_SECONDS);
    PFX_SQL_RUN(store, "DELETE FROM log WHERE time < " OLDEST_KEPT("log"), "i",
                (int64_t)PFX_RETENTION_SECONDS);
    PFX_SQL_RUN(store, "DELETE FROM kept_code WHERE used < unixepoch() - ?", "i",
                (int64_t)PFX_CACHE_SECONDS);
    if (PFX_SQL_RUN(store,
                    "DELETE FROM windows WHERE start < " OLDEST_KEPT("windows") " RETURNING 1", "i",
                    (int64_t)PFX_RETENTION_SECONDS)) {
        PFX_SQL_RUN(store, "DELETE FROM stacks WHERE id NOT IN (SELECT stack FROM samples)", "");
        PFX_SQL_RUN(
            store, "DELETE FROM binaries WHERE id NOT IN (SELECT binary FROM window_binaries)", "");
        PFX_SQL_RUN(
            store, "DELETE FROM debug_files WHERE digest NOT IN (SELECT digest FROM binaries)", "");
    }
    if (!pfx_sql_commit(store, error))
        return false;

    pfx_sql_begin(store, true);
    delete_unused_files(store);
    return pfx_sql_commit(store, error);
}
