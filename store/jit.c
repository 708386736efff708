/* What decides a binary's live code across restarts: the cache, quarantines and switches. */
#include "store/database.h"

static bool is_off(PfxStore *store, uid_t owner, const char *program) {
    return PFX_SQL_RUN(store,
                       "SELECT 1 FROM switched_off"
                       " WHERE (owner = ?1 AND name = ?2) OR (owner IN (?1, 0) AND name = '')",
                       "is", (int64_t)owner, program);
}

static Pfx__KeptCode *read_cached(PfxStore *store, const PfxCodeKey *key, const char *digest) {
    sqlite3_stmt *row = pfx_sql(store,
                                "UPDATE kept_code SET used = unixepoch(), name = ?"
                                " WHERE owner = ? AND digest = ? AND cpu = ? RETURNING data",
                                "siss", key->program, (int64_t)key->owner, digest, key->cpu);

    if (!pfx_sql_row(store, row))
        return NULL;
    const uint8_t *data = sqlite3_column_blob(row, 0);
    return pfx__kept_code__unpack(NULL, sqlite3_column_bytes(row, 0), data);
}

bool pfx_store_recall(PfxStore *store, const PfxCodeKey *key, PfxVerdicts *verdicts,
                      Pfx__KeptCode **kept, GError **error) {
    pfx_sql_begin(store, true);
    const char *digest = pfx_store_keep_copy(store, key->binary);

    verdicts->is_off = is_off(store, key->owner, key->program);
    verdicts->is_quarantined = PFX_SQL_RUN(
        store, "UPDATE quarantines SET name = ? WHERE owner = ? AND digest = ? RETURNING 1", "sis",
        key->program, (int64_t)key->owner, digest);
    *kept = read_cached(store, key, digest);
    return pfx_sql_commit(store, error);
}

bool pfx_store_cache(PfxStore *store, const PfxCodeKey *key, const Pfx__KeptCode *kept,
                     GError **error) {
    pfx_sql_begin(store, true);
    const char *digest = pfx_store_keep_copy(store, key->binary);

    PFX_SQL_RUN(store, "DELETE FROM kept_code WHERE owner = ? AND digest = ? AND cpu = ?", "iss",
                (int64_t)key->owner, digest, key->cpu);
    if (kept && digest) {
        g_autofree uint8_t *data = g_malloc(pfx__kept_code__get_packed_size(kept));
        size_t size = pfx__kept_code__pack(kept, data);

        PFX_SQL_RUN(store, "INSERT INTO kept_code VALUES(?, ?, ?, ?, unixepoch(), ?)", "isssb",
                    (int64_t)key->owner, digest, key->cpu, key->program, data, size);
    }
    return pfx_sql_commit(store, error);
}

bool pfx_store_quarantine(PfxStore *store, const PfxCodeKey *key, GError **error) {
    pfx_sql_begin(store, true);
    const char *digest = pfx_store_keep_copy(store, key->binary);

    PFX_SQL_RUN(store, "DELETE FROM kept_code WHERE owner = ? AND digest = ?", "is",
                (int64_t)key->owner, digest);
    if (digest)
        PFX_SQL_RUN(store, "REPLACE INTO quarantines VALUES(?, ?, ?)", "iss", (int64_t)key->owner,
                    digest, key->program);
    return pfx_sql_commit(store, error);
}

/* A binary may have gone by other names since, as a library does. */
#define OF_BINARIES                                                                                \
    " WHERE owner = ?1 AND (?2 IN (name, '') OR digest IN (SELECT b.digest FROM programs p"        \
    " JOIN windows w ON w.program = p.id JOIN window_binaries u ON u.window = w.id"                \
    " JOIN binaries b ON b.id = u.binary WHERE p.owner = ?1 AND p.name = ?2))"

static void switch_on(PfxStore *store, uid_t owner, const char *name) {
    PFX_SQL_RUN(store, "DELETE FROM switched_off WHERE owner = ?1 AND ?2 IN (name, '')", "is",
                (int64_t)owner, name);
    PFX_SQL_RUN(store, "DELETE FROM quarantines" OF_BINARIES, "is", (int64_t)owner, name);
    if (is_off(store, owner, name))
        pfx_fail(&store->failure, "the JIT is off for all programs; %s `profixctl jit on --all`",
                 owner != 0 && is_off(store, 0, "") ? "root can run" : "run");
}

bool pfx_store_steer(PfxStore *store, PfxProgramQuery *query, Pfx__Steer__Action action,
                     GError **error) {
    pfx_sql_begin(store, true);
    if (*query->name)
        query->owner = PFX_SQL_RUN(store, "SELECT owner FROM programs WHERE id = ?", "i",
                                   pfx_store_find_program(store, query));
    if (action == PFX__STEER__ACTION__ON)
        switch_on(store, query->owner, query->name);
    else if (action == PFX__STEER__ACTION__OFF)
        PFX_SQL_RUN(store, "REPLACE INTO switched_off VALUES(?, ?)", "is", (int64_t)query->owner,
                    query->name);
    else
        PFX_SQL_RUN(store, "DELETE FROM kept_code" OF_BINARIES " OR (?1 = 0 AND ?2 = '')", "is",
                    (int64_t)query->owner, query->name);
    return pfx_sql_commit(store, error);
}

bool pfx_store_is_off(PfxStore *store, int64_t program) {
    sqlite3_stmt *row =
        pfx_sql(store, "SELECT owner, name FROM programs WHERE id = ?", "i", program);

    return pfx_sql_row(store, row) &&
           is_off(store, sqlite3_column_int64(row, 0), pfx_sql_text(row, 1));
}
