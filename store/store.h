/* Evidence in SQLite, unrepaired, in windows of time. A store belongs to one thread and waits on
 * the disk, so keep it off the event loop. */
#pragma once

#include "store/batch.h"

enum { PFX_WINDOW_SECONDS = 60, PFX_RETENTION_SECONDS = 7 * 24 * 3600 };

enum { PFX_CACHE_SECONDS = 90 * 24 * 3600 }; /* Since a process last started with the code. */

typedef struct PfxStore PfxStore;

/* Creates @dir and the database if they are absent. */
PfxStore *pfx_store_open(const char *dir, GError **error);
void pfx_store_free(PfxStore *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxStore, pfx_store_free)

/* All or nothing. Copies the binaries that it has not seen. */
bool pfx_store_add(PfxStore *store, const PfxBatch *batch, GError **error);

/* Jobs on @binary get @debug_file too from now on. */
bool pfx_store_add_debug_file(PfxStore *store, uid_t owner, const PfxFile *binary,
                              const PfxFile *debug_file, GError **error);

/* Drops the windows that lie more than the retention behind their program's newest, and whatever
 * only they used. */
bool pfx_store_expire(PfxStore *store, GError **error);

#define PFX_ANY_OWNER ((uid_t) - 1)

typedef struct {
    const char *name;
    uid_t owner;     /* Whose programs may match, or PFX_ANY_OWNER. */
    uid_t preferred; /* Among several owners. */
} PfxProgramQuery;

/* A JSON array of the matching programs; without a name, of all that the owner has. */
json_t *pfx_store_status(PfxStore *store, const PfxProgramQuery *query, GError **error);

/* Fills in the job's Evidence from windows that end after @since, most sampled first, with a
 * descriptor for each. With @only, just that binary, first, and the code generated from it. */
bool pfx_store_load(PfxStore *store, const PfxProgramQuery *query, int64_t since,
                    const PfxFile *only, Pfx__Job *job, PfxFds *files, GError **error);

typedef struct {
    uid_t owner;
    const char *program;
    const PfxFile *binary;
    const char *cpu;
} PfxCodeKey;

typedef struct {
    bool is_off, is_quarantined;
} PfxVerdicts;

/* Code is cached by owner, content and CPU. *@kept is NULL if there is none. */
bool pfx_store_recall(PfxStore *store, const PfxCodeKey *key, PfxVerdicts *verdicts,
                      Pfx__KeptCode **kept, GError **error);

/* With @kept NULL, forgets the binary's code. */
bool pfx_store_cache(PfxStore *store, const PfxCodeKey *key, const Pfx__KeptCode *kept,
                     GError **error);
bool pfx_store_quarantine(PfxStore *store, const PfxCodeKey *key, GError **error);

/* Without a name, for all programs of the owner. With one, sets the query's owner. */
bool pfx_store_steer(PfxStore *store, PfxProgramQuery *query, Pfx__Steer__Action action,
                     GError **error);
