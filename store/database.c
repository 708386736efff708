#include "store/database.h"

#include <errno.h>
#include <unistd.h>

enum { BUSY_TIMEOUT_MS = 10000 };

/* Entry N takes a database from schema version N to N + 1. Released entries never change. */
static const char *const migrations[] = {
    "CREATE TABLE programs(id INTEGER PRIMARY KEY, owner INTEGER NOT NULL, name TEXT NOT NULL,"
    "  sampler TEXT NOT NULL, UNIQUE(owner, name));"
    /* A digest that begins with ':' is a placeholder, with no file. */
    "CREATE TABLE binaries(id INTEGER PRIMARY KEY AUTOINCREMENT, owner INTEGER NOT NULL,"
    "  digest TEXT NOT NULL, name TEXT NOT NULL, origin INTEGER NOT NULL,"
    "  UNIQUE(digest, owner, origin));"
    "CREATE TABLE windows(id INTEGER PRIMARY KEY, program INTEGER NOT NULL REFERENCES programs,"
    "  start INTEGER NOT NULL, seconds INTEGER NOT NULL, event TEXT NOT NULL,"
    "  period_ns INTEGER NOT NULL, samples INTEGER NOT NULL, lost INTEGER NOT NULL,"
    "  bursts INTEGER NOT NULL, burst_ns INTEGER NOT NULL,"
    "  UNIQUE(program, start, event, period_ns));"
    /* Each binary that a window's stacks or counts refer to. */
    "CREATE TABLE window_binaries(window INTEGER NOT NULL REFERENCES windows ON DELETE CASCADE,"
    "  binary INTEGER NOT NULL, PRIMARY KEY(window, binary)) WITHOUT ROWID;"
    /* Callers are little-endian 64-bit pairs of binary and file offset, innermost first. */
    "CREATE TABLE stacks(id INTEGER PRIMARY KEY, binary INTEGER NOT NULL REFERENCES binaries,"
    "  offset INTEGER NOT NULL, callers BLOB NOT NULL, truncated INTEGER NOT NULL,"
    "  UNIQUE(binary, offset, callers, truncated));"
    "CREATE TABLE samples(window INTEGER NOT NULL REFERENCES windows ON DELETE CASCADE,"
    "  stack INTEGER NOT NULL, count INTEGER NOT NULL, PRIMARY KEY(window, stack)) WITHOUT ROWID;"
    /* The data is a FunctionCounts message. */
    "CREATE TABLE counts(window INTEGER NOT NULL REFERENCES windows ON DELETE CASCADE,"
    "  binary INTEGER NOT NULL, function INTEGER NOT NULL, data BLOB NOT NULL,"
    "  UNIQUE(window, binary, function));"
    "CREATE TABLE generations(id INTEGER PRIMARY KEY, program INTEGER NOT NULL REFERENCES programs,"
    "  time INTEGER NOT NULL, pid INTEGER NOT NULL, functions INTEGER NOT NULL,"
    "  compile_seconds REAL NOT NULL, state TEXT NOT NULL, cost REAL NOT NULL,"
    "  cost_error REAL NOT NULL);"
    "CREATE TABLE notes(program INTEGER NOT NULL REFERENCES programs, subject TEXT NOT NULL,"
    "  sentence TEXT NOT NULL, time INTEGER NOT NULL, PRIMARY KEY(program, subject)) WITHOUT "
    "ROWID;",

    "ALTER TABLE generations ADD recipes TEXT NOT NULL DEFAULT '';"
    "CREATE TABLE debug_files(owner INTEGER NOT NULL, digest TEXT NOT NULL,"
    "  debug_digest TEXT NOT NULL, PRIMARY KEY(owner, digest)) WITHOUT ROWID;"
    /* The data is a KeptCode message. Names are of the program that last used the binary. */
    "CREATE TABLE kept_code(owner INTEGER NOT NULL, digest TEXT NOT NULL, cpu TEXT NOT NULL,"
    "  name TEXT NOT NULL, used INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE(owner, digest, cpu));"
    "CREATE TABLE quarantines(owner INTEGER NOT NULL, digest TEXT NOT NULL, name TEXT NOT NULL,"
    "  PRIMARY KEY(owner, digest)) WITHOUT ROWID;"
    /* An empty name is all of the owner's programs or, for root, everyone's. */
    "CREATE TABLE switched_off(owner INTEGER NOT NULL, name TEXT NOT NULL,"
    "  PRIMARY KEY(owner, name)) WITHOUT ROWID;"
    "CREATE TABLE log(id INTEGER PRIMARY KEY, program INTEGER NOT NULL REFERENCES programs,"
    "  time INTEGER NOT NULL, pid INTEGER NOT NULL, sentence TEXT NOT NULL);"
    "CREATE INDEX log_by_program ON log(program);",
};

static bool check(PfxStore *store, int status) {
    bool ok = status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE;

    if (!ok && !store->failure)
        pfx_fail(&store->failure, "%s", sqlite3_errmsg(store->db));
    return ok;
}

static void execute(PfxStore *store, const char *sql) {
    if (!store->failure)
        check(store, sqlite3_exec(store->db, sql, NULL, NULL, NULL));
}

sqlite3_stmt *pfx_sql(PfxStore *store, const char *sql, const char *types, ...) {
    sqlite3_stmt *statement = g_hash_table_lookup(store->statements, sql);
    va_list arguments;

    if (store->failure)
        return NULL;
    if (!statement) {
        if (!check(store, sqlite3_prepare_v2(store->db, sql, -1, &statement, NULL)))
            return NULL;
        g_hash_table_insert(store->statements, (char *)sql, statement);
    }
    sqlite3_reset(statement);
    va_start(arguments, types);
    for (int i = 1; *types; i++, types++) {
        if (*types == 'i') {
            sqlite3_bind_int64(statement, i, va_arg(arguments, int64_t));
        } else if (*types == 'f') {
            sqlite3_bind_double(statement, i, va_arg(arguments, double));
        } else if (*types == 's') {
            sqlite3_bind_text(statement, i, va_arg(arguments, const char *), -1, SQLITE_TRANSIENT);
        } else {
            const void *bytes = va_arg(arguments, const void *);

            sqlite3_bind_blob64(statement, i, bytes, va_arg(arguments, size_t), SQLITE_TRANSIENT);
        }
    }
    va_end(arguments);
    return statement;
}

bool pfx_sql_row(PfxStore *store, sqlite3_stmt *statement) {
    int status = statement ? sqlite3_step(statement) : SQLITE_DONE;

    return check(store, status) && status == SQLITE_ROW;
}

int64_t pfx_sql_run(PfxStore *store, sqlite3_stmt *statement) {
    int64_t value = 0;

    while (pfx_sql_row(store, statement))
        value = sqlite3_column_int64(statement, 0);
    return value;
}

const char *pfx_sql_text(sqlite3_stmt *statement, int column) {
    const char *text = (const char *)sqlite3_column_text(statement, column);

    return text ? text : "";
}

Pfx__FunctionCounts *pfx_sql_counts(PfxStore *store, sqlite3_stmt *statement, int column) {
    const uint8_t *data = sqlite3_column_blob(statement, column);
    Pfx__FunctionCounts *counts =
        pfx__function_counts__unpack(NULL, sqlite3_column_bytes(statement, column), data);

    if (!counts && !store->failure)
        pfx_fail(&store->failure, "a function's counts are damaged");
    return counts;
}

void pfx_sql_begin(PfxStore *store, bool writing) {
    execute(store, writing ? "BEGIN IMMEDIATE" : "BEGIN");
}

bool pfx_sql_commit(PfxStore *store, GError **error) {
    for (sqlite3_stmt *open = NULL; (open = sqlite3_next_stmt(store->db, open));)
        sqlite3_reset(open);
    execute(store, "COMMIT");
    if (!store->failure)
        return true;
    sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL);
    g_propagate_error(error, g_steal_pointer(&store->failure));
    return false;
}

static int64_t schema_version(PfxStore *store) {
    int64_t version = PFX_SQL_RUN(store, "PRAGMA user_version", "");

    if (version < 0 || version > (int64_t)G_N_ELEMENTS(migrations))
        pfx_fail(&store->failure,
                 "it has schema version %" G_GINT64_FORMAT
                 ", from a newer Profix; this one knows up to %zu",
                 version, G_N_ELEMENTS(migrations));
    return version;
}

static bool migrate(PfxStore *store, GError **error) {
    schema_version(store); /* Before anything that would write to a newer file. */
    execute(store,
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON");
    pfx_sql_begin(store, true);
    for (size_t version = schema_version(store); version < G_N_ELEMENTS(migrations); version++) {
        g_autofree char *stamp = g_strdup_printf("PRAGMA user_version = %zu", version + 1);

        execute(store, migrations[version]);
        execute(store, stamp);
    }
    return pfx_sql_commit(store, error);
}

static void finalize_statement(void *statement) {
    sqlite3_finalize(statement);
}

PfxStore *pfx_store_open(const char *dir, GError **error) {
    g_autoptr(PfxStore) store = g_new0(PfxStore, 1);
    g_autofree char *path = g_build_filename(dir, "profiles.db", NULL);

    store->dir = g_strdup(dir);
    store->statements = g_hash_table_new_full(NULL, NULL, NULL, finalize_statement);
    store->digests = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);

    g_autofree char *binaries = pfx_store_file_path(store, "");
    if (g_mkdir_with_parents(binaries, 0700) < 0 || access(binaries, W_OK) < 0) {
        pfx_fail_errno(error, errno, "cannot write in the state folder %s", dir);
        return NULL;
    }
    check(store, sqlite3_open(path, &store->db));
    sqlite3_busy_timeout(store->db, BUSY_TIMEOUT_MS);
    if (!migrate(store, error)) {
        g_prefix_error(error, "cannot open %s: ", path);
        return NULL;
    }
    return g_steal_pointer(&store);
}

void pfx_store_free(PfxStore *store) {
    if (!store)
        return;
    g_hash_table_unref(store->statements);
    g_hash_table_unref(store->digests);
    sqlite3_close(store->db);
    g_free(store->dir);
    g_free(store);
}
