#include "profile/counts.h"
#include "store/database.h"

#include <errno.h>
#include <fcntl.h>

enum { GENERATIONS_SHOWN = 20, LOG_LINES_SHOWN = 100 };

static int64_t owner_filter(const PfxProgramQuery *query) {
    return query->owner == PFX_ANY_OWNER ? -1 : (int64_t)query->owner;
}

int64_t pfx_store_find_program(PfxStore *store, const PfxProgramQuery *query) {
    sqlite3_stmt *matches =
        pfx_sql(store,
                "SELECT id, owner = ?3, count(*) OVER () FROM programs"
                " WHERE name = ?1 AND ?2 IN (owner, -1) ORDER BY 2 DESC",
                "sii", query->name, owner_filter(query), (int64_t)query->preferred);

    if (pfx_sql_row(store, matches)) {
        if (sqlite3_column_int(matches, 1) || sqlite3_column_int(matches, 2) == 1)
            return sqlite3_column_int64(matches, 0);
        pfx_fail(&store->failure, "several users have a program named '%s'; choose one with --user",
                 query->name);
    } else if (!store->failure) {
        pfx_fail(&store->failure, "no program named '%s' has been profiled", query->name);
    }
    return 0;
}

/* The row as an object whose keys are the column names. */
static json_t *row_as_json(sqlite3_stmt *row) {
    json_t *object = json_object();

    for (int i = 0; i < sqlite3_column_count(row); i++) {
        int type = sqlite3_column_type(row, i);

        json_object_set_new(object, sqlite3_column_name(row, i),
                            type == SQLITE_INTEGER ? json_integer(sqlite3_column_int64(row, i))
                            : type == SQLITE_FLOAT ? json_real(sqlite3_column_double(row, i))
                            : type == SQLITE_NULL  ? json_null()
                                                   : pfx_json_text(pfx_sql_text(row, i)));
    }
    return object;
}

static json_t *rows_as_json(PfxStore *store, sqlite3_stmt *rows) {
    json_t *array = json_array();

    while (pfx_sql_row(store, rows))
        json_array_append_new(array, row_as_json(rows));
    return array;
}

static json_t *only_row_as_json(PfxStore *store, sqlite3_stmt *row) {
    return pfx_sql_row(store, row) ? row_as_json(row) : json_object();
}

static json_t *program_status(PfxStore *store, int64_t program) {
    json_t *status = only_row_as_json(
        store,
        pfx_sql(
            store,
            "SELECT name, owner, sampler, coalesce(sum(samples), 0) samples,"
            " coalesce(sum(lost), 0) lost_samples, total(samples * period_ns) / 1e9 cpu_seconds,"
            " coalesce(sum(bursts), 0) bursts, count(DISTINCT start) windows"
            " FROM programs p LEFT JOIN windows ON program = p.id WHERE p.id = ?",
            "i", program));
    json_t *jit = only_row_as_json(
        store, pfx_sql(store,
                       "SELECT count(*) installed, count(*) FILTER (WHERE state = 'kept') kept,"
                       " count(*) FILTER (WHERE state IN ('reverted', 'quarantined')) reverted,"
                       " (SELECT sentence FROM notes WHERE program = ?1 AND subject = '') reason"
                       " FROM generations WHERE program = ?1",
                       "i", program));

    json_object_set_new(
        jit, "generations",
        rows_as_json(store,
                     pfx_sql(store,
                             "SELECT time, pid, functions, compile_seconds, state, recipes,"
                             " nullif(cost, 0) cost, nullif(cost_error, 0) cost_error"
                             " FROM generations WHERE program = ? ORDER BY time DESC, id DESC"
                             " LIMIT ?",
                             "ii", program, (int64_t)GENERATIONS_SHOWN)));
    json_object_set_new(
        jit, "skipped",
        rows_as_json(store, pfx_sql(store,
                                    "SELECT subject function, sentence reason FROM notes"
                                    " WHERE program = ? AND subject != ''",
                                    "i", program)));
    json_object_set_new(
        jit, "log",
        rows_as_json(store, pfx_sql(store,
                                    "SELECT time, nullif(pid, 0) pid, sentence message FROM log"
                                    " WHERE program = ? ORDER BY id DESC LIMIT ?",
                                    "ii", program, (int64_t)LOG_LINES_SHOWN)));
    json_object_set_new(jit, "off", json_boolean(pfx_store_is_off(store, program)));
    json_object_set_new(status, "jit", jit);
    return status;
}

json_t *pfx_store_status(PfxStore *store, const PfxProgramQuery *query, GError **error) {
    g_autoptr(json_t) programs = json_array();

    pfx_sql_begin(store, false);
    if (*query->name) {
        json_array_append_new(programs,
                              program_status(store, pfx_store_find_program(store, query)));
    } else {
        sqlite3_stmt *all =
            pfx_sql(store, "SELECT id FROM programs WHERE ? IN (owner, -1) ORDER BY name, owner",
                    "i", owner_filter(query));

        while (pfx_sql_row(store, all))
            json_array_append_new(programs, program_status(store, sqlite3_column_int64(all, 0)));
    }
    return pfx_sql_commit(store, error) ? g_steal_pointer(&programs) : NULL;
}

typedef struct {
    PfxStore *store;
    int64_t program, since;
    Pfx__Job *job;
    GHashTable *index_of; /* From a binary's id to 1 + the index of its Evidence. */
} Loader;

#define IN_PERIOD "w.program = ?1 AND w.start + w.seconds > ?2"

#define SAMPLES_IN_PERIOD                                                                          \
    "windows w JOIN samples s ON s.window = w.id JOIN stacks k ON k.id = s.stack WHERE " IN_PERIOD

static int open_copy(PfxStore *store, const char *digest) {
    g_autofree char *path =
        digest[0] == ':' ? g_strdup("/dev/null") : pfx_store_file_path(store, digest);
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        pfx_fail_errno(&store->failure, errno, "cannot open %s", path);
    return fd;
}

/* Originals come before generated code, so that each origin is known in time. */
static void load_binaries(Loader *loader, int64_t only, PfxFds *files) {
    PfxStore *store = loader->store;
    g_autoptr(GPtrArray) debug_digests = g_ptr_array_new_with_free_func(g_free);
    size_t debug_files = 0;
    sqlite3_stmt *rows = pfx_sql(
        store,
        "SELECT b.id, b.digest, b.name, b.origin, d.debug_digest"
        " FROM binaries b LEFT JOIN debug_files d USING(owner, digest) LEFT JOIN"
        " (SELECT k.binary, sum(s.count * w.period_ns) time FROM " SAMPLES_IN_PERIOD " GROUP BY 1)"
        " ON binary = b.id WHERE b.id = ?3 OR (?3 IN (0, b.origin) AND b.id IN"
        " (SELECT u.binary FROM windows w JOIN window_binaries u ON u.window = w.id"
        " WHERE " IN_PERIOD "))"
        " ORDER BY b.origin != 0, time DESC, b.id",
        "iii", loader->program, loader->since, only);

    while (!store->failure && files->count + debug_files + 2 <= PFX_WIRE_MAX_FDS &&
           pfx_sql_row(store, rows)) {
        int64_t origin = sqlite3_column_int64(rows, 3);
        uint32_t origin_index =
            GPOINTER_TO_UINT(g_hash_table_lookup(loader->index_of, GSIZE_TO_POINTER(origin)));

        if (origin && !origin_index)
            continue;
        int fd = open_copy(store, pfx_sql_text(rows, 1));
        if (fd < 0)
            break;
        Pfx__Evidence *evidence = pfx_message_new(&pfx__evidence__descriptor);
        evidence->name = g_strdup(pfx_sql_text(rows, 2));
        evidence->origin = origin_index;
        files->fds[files->count++] = fd;
        PFX_APPEND(loader->job, evidence, evidence);
        g_hash_table_insert(loader->index_of, GSIZE_TO_POINTER(sqlite3_column_int64(rows, 0)),
                            GUINT_TO_POINTER(loader->job->n_evidence));
        g_ptr_array_add(debug_digests, g_strdup(pfx_sql_text(rows, 4)));
        debug_files += *pfx_sql_text(rows, 4) != '\0';
    }
    for (guint i = 0; !store->failure && i < debug_digests->len; i++) {
        const char *digest = debug_digests->pdata[i];
        int fd = *digest ? open_copy(store, digest) : -1;

        if (fd >= 0) {
            files->fds[files->count++] = fd;
            loader->job->evidence[i]->debug_file = files->count;
        }
    }
}

static Pfx__Evidence *evidence_of(const Loader *loader, sqlite3_stmt *row) {
    guint index = GPOINTER_TO_UINT(
        g_hash_table_lookup(loader->index_of, GSIZE_TO_POINTER(sqlite3_column_int64(row, 0))));

    return index ? loader->job->evidence[index - 1] : NULL;
}

static void load_samples(const Loader *loader) {
    sqlite3_stmt *rows =
        pfx_sql(loader->store,
                "SELECT k.binary, k.offset, sum(s.count), sum(s.count * w.period_ns)"
                " FROM " SAMPLES_IN_PERIOD " GROUP BY 1, 2 ORDER BY 1, 2",
                "ii", loader->program, loader->since);

    while (pfx_sql_row(loader->store, rows)) {
        Pfx__Evidence *evidence = evidence_of(loader, rows);

        if (!evidence)
            continue;
        PFX_APPEND(evidence, offsets, sqlite3_column_int64(rows, 1));
        PFX_APPEND(evidence, cpu_ns, sqlite3_column_int64(rows, 3));
        evidence->samples += sqlite3_column_int64(rows, 2);
    }
}

static void load_counts(const Loader *loader) {
    sqlite3_stmt *rows =
        pfx_sql(loader->store,
                "SELECT c.binary, c.data FROM windows w JOIN counts c ON c.window = w.id"
                " WHERE " IN_PERIOD " ORDER BY c.binary, c.function, w.start DESC",
                "ii", loader->program, loader->since);

    while (pfx_sql_row(loader->store, rows)) {
        Pfx__Evidence *evidence = evidence_of(loader, rows);
        g_autoptr(Pfx__FunctionCounts) counts =
            evidence ? pfx_sql_counts(loader->store, rows, 1) : NULL;

        if (!counts)
            continue;
        Pfx__FunctionCounts *last =
            evidence->n_functions ? evidence->functions[evidence->n_functions - 1] : NULL;
        if (last && last->function == counts->function)
            pfx_counts_add(last, counts);
        else
            PFX_APPEND(evidence, functions, g_steal_pointer(&counts));
    }
}

/* A file that cannot be read travels as one that is cut short, so that only its users fail. */
static void load_weights(const PfxStore *store, Pfx__Job *job) {
    enum { MAX_WEIGHTS_BYTES = 256 << 20 };
    g_autofree char *path = g_build_filename(store->dir, "weights.safetensors", NULL);
    struct stat status;

    if (stat(path, &status) == 0 &&
        (!S_ISREG(status.st_mode) || status.st_size == 0 || status.st_size > MAX_WEIGHTS_BYTES ||
         !g_file_get_contents(path, (char **)&job->weights.data, &job->weights.len, NULL)))
        job->weights = (ProtobufCBinaryData){ 1, g_malloc0(1) };
}

bool pfx_store_load(PfxStore *store, const PfxProgramQuery *query, int64_t since,
                    const PfxFile *only, Pfx__Job *job, PfxFds *files, GError **error) {
    g_autoptr(GHashTable) index_of = g_hash_table_new(NULL, NULL);
    pfx_sql_begin(store, only != NULL);
    Loader loader = { store, pfx_store_find_program(store, query), since, job, index_of };
    load_binaries(&loader, only ? pfx_store_keep_file(store, query->owner, only) : 0, files);
    load_samples(&loader);
    if (job->task_case != PFX__JOB__TASK_QUERY || job->query->kind != PFX__QUERY__KIND__TOP) {
        load_counts(&loader);
        load_weights(store, job);
    }
    return pfx_sql_commit(store, error);
}
