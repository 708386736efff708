#include "store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <unistd.h>

enum { MAX_BINARY_BYTES = 2000 << 20, CHUNK_BYTES = 1 << 20, MAX_KNOWN_DIGESTS = 10000 };

char *pfx_store_file_path(const PfxStore *store, const char *digest) {
    return g_build_filename(store->dir, "binaries", digest, NULL);
}

static char *identity_of(const struct stat *status) {
    return g_strdup_printf("%ju %ju %jd %jd.%ld %jd.%ld", (uintmax_t)status->st_dev,
                           (uintmax_t)status->st_ino, (intmax_t)status->st_size,
                           (intmax_t)status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
                           (intmax_t)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
}

static const char *known_digest(const PfxStore *store, const PfxFile *file) {
    g_autofree char *identity = identity_of(&file->opened);

    return g_hash_table_lookup(store->digests, identity);
}

static bool is_unchanged(const PfxFile *file) {
    struct stat now;

    return fstat(file->fd, &now) == 0 && now.st_size == file->opened.st_size &&
           memcmp(&now.st_mtim, &file->opened.st_mtim, sizeof now.st_mtim) == 0;
}

/* Hashes the very bytes that it writes, so nobody can store one content under another's name. */
static char *copy_and_hash(const PfxFile *file, int copy) {
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_autofree uint8_t *chunk = g_malloc(CHUNK_BYTES);

    for (off_t done = 0; done < file->opened.st_size;) {
        errno = ENOSPC; /* What a short write means. */
        ssize_t size = pread(file->fd, chunk, CHUNK_BYTES, done);

        if (size <= 0)
            break;
        if (write(copy, chunk, size) != size)
            return NULL;
        g_checksum_update(checksum, chunk, size);
        done += size;
    }
    return g_strdup(g_checksum_get_string(checksum));
}

static bool has_copy(const PfxStore *store, const char *digest) {
    g_autofree char *path = pfx_store_file_path(store, digest);

    return g_file_test(path, G_FILE_TEST_EXISTS);
}

/* The copy gets its name once it is whole. What a crash leaves behind goes at the next expiry. */
static const char *copy_file(PfxStore *store, const PfxFile *file) {
    g_autofree char *temporary = pfx_store_file_path(store, "copy-XXXXXX");
    g_auto(PfxFd) copy = g_mkstemp_full(temporary, O_WRONLY | O_CLOEXEC, 0400);
    g_autofree char *digest = copy >= 0 ? copy_and_hash(file, copy) : NULL;
    g_autofree char *path = pfx_store_file_path(store, digest);
    bool is_whole = digest && is_unchanged(file);

    if ((!digest || (is_whole && !has_copy(store, digest) &&
                     (fsync(copy) < 0 || rename(temporary, path) < 0))) &&
        !store->failure)
        pfx_fail_errno(&store->failure, errno, "cannot copy a binary into %s", store->dir);
    unlink(temporary);
    if (!is_whole || store->failure)
        return NULL;
    if (g_hash_table_size(store->digests) >= MAX_KNOWN_DIGESTS)
        g_hash_table_remove_all(store->digests);
    g_hash_table_insert(store->digests, identity_of(&file->opened), g_steal_pointer(&digest));
    return known_digest(store, file);
}

const char *pfx_store_keep_copy(PfxStore *store, const PfxFile *file) {
    if (file->fd < 0 || file->opened.st_size > MAX_BINARY_BYTES)
        return NULL;
    const char *digest = known_digest(store, file);

    return digest && has_copy(store, digest) ? digest : copy_file(store, file);
}

bool pfx_store_add_debug_file(PfxStore *store, uid_t owner, const PfxFile *binary,
                              const PfxFile *debug_file, GError **error) {
    pfx_sql_begin(store, true);
    g_autofree char *digest = g_strdup(pfx_store_keep_copy(store, binary));
    const char *debug_digest = pfx_store_keep_copy(store, debug_file);

    if (digest && debug_digest)
        PFX_SQL_RUN(store, "REPLACE INTO debug_files VALUES(?, ?, ?)", "iss", (int64_t)owner,
                    digest, debug_digest);
    return pfx_sql_commit(store, error);
}

int64_t pfx_store_keep_file(PfxStore *store, uid_t owner, const PfxFile *file) {
    int64_t origin = file->origin ? pfx_store_keep_file(store, owner, file->origin) : 0;
    const char *digest = pfx_store_keep_copy(store, file);
    g_autofree char *placeholder = g_strconcat(":", file->name, NULL);
    return PFX_SQL_RUN(
        store,
        "INSERT INTO binaries(owner, digest, name, origin)"
        " VALUES(?, ?, ?, ?) ON CONFLICT DO UPDATE SET name = excluded.name RETURNING id",
        "issi", (int64_t)owner, digest ? digest : placeholder, file->name, origin);
}
