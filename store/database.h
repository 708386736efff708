/* Private to store/. A statement that fails poisons the transaction, which reports it at the end.
 */
#pragma once

#include "store/store.h"

#include <sqlite3.h>

struct PfxStore {
    sqlite3 *db;
    char *dir;
    GHashTable *statements; /* By the address of their SQL. */
    GHashTable *digests;    /* From a file's identity and times to its SHA-256. */
    GError *failure;
};

/* Prepares and binds. @types has a letter per argument: i for int64_t, f for double, s for a
 * string, b for a pointer and a size_t. The statement is valid until the same SQL is used again. */
sqlite3_stmt *pfx_sql(PfxStore *store, const char *sql, const char *types, ...);
bool pfx_sql_row(PfxStore *store, sqlite3_stmt *statement);

/* Runs the statement to its end. Returns the first column of its last row, or 0. */
int64_t pfx_sql_run(PfxStore *store, sqlite3_stmt *statement);
#define PFX_SQL_RUN(store, ...) pfx_sql_run(store, pfx_sql(store, __VA_ARGS__))

const char *pfx_sql_text(sqlite3_stmt *statement, int column);
Pfx__FunctionCounts *pfx_sql_counts(PfxStore *store, sqlite3_stmt *statement, int column);

void pfx_sql_begin(PfxStore *store, bool writing);
bool pfx_sql_commit(PfxStore *store, GError **error);

int64_t pfx_store_find_program(PfxStore *store, const PfxProgramQuery *query);
bool pfx_store_is_off(PfxStore *store, int64_t program);

/* files.c: copies of binaries, named by content. The first gives the digest, or NULL for a file
 * that cannot be kept; the second gives the binary's id. */
const char *pfx_store_keep_copy(PfxStore *store, const PfxFile *file);
int64_t pfx_store_keep_file(PfxStore *store, uid_t owner, const PfxFile *file);
char *pfx_store_file_path(const PfxStore *store, const char *digest);
