#include "store/batch.h"

#include "profile/counts.h"

PfxFile *pfx_file_new(int fd, const char *name, PfxFile *origin) {
    PfxFile *file = g_atomic_rc_box_new0(PfxFile);

    file->fd = fd;
    file->name = g_strdup(name);
    file->origin = origin ? pfx_file_ref(origin) : NULL;
    if (fd >= 0)
        fstat(fd, &file->opened);
    return file;
}

PfxFile *pfx_file_placeholder(const char *name) {
    return pfx_file_new(-1, name, NULL);
}

bool pfx_is_same_version(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           memcmp(&a->st_mtim, &b->st_mtim, sizeof a->st_mtim) == 0 &&
           memcmp(&a->st_ctim, &b->st_ctim, sizeof a->st_ctim) == 0;
}

bool pfx_file_is_same(const PfxFile *a, const PfxFile *b) {
    return a == b || (a->fd >= 0 && pfx_is_same_version(&a->opened, &b->opened));
}

PfxFile *pfx_file_ref(PfxFile *file) {
    return g_atomic_rc_box_acquire(file);
}

static void clear_file(void *data) {
    PfxFile *file = data;

    pfx_close(file->fd);
    g_free(file->name);
    pfx_file_unref(file->origin);
}

void pfx_file_unref(void *file) {
    if (file)
        g_atomic_rc_box_release_full(file, clear_file);
}

static guint hash_stack(const void *data) {
    const PfxStack *stack = data;
    guint hash = stack->truncated;

    for (uint32_t i = 0; i < stack->depth; i++)
        hash = hash * 31 + stack->frames[i].offset;
    return hash;
}

static gboolean stacks_equal(const void *left, const void *right) {
    const PfxStack *a = left, *b = right;

    return a->depth == b->depth && a->truncated == b->truncated &&
           memcmp(a->frames, b->frames, a->depth * sizeof *a->frames) == 0;
}

static void free_stack(void *data) {
    PfxStack *stack = data;

    for (uint32_t i = 0; i < stack->depth; i++)
        pfx_file_unref(stack->frames[i].file);
    g_free(stack);
}

PfxBatch *pfx_batch_new(uid_t owner, const char *program, uint64_t period_ns) {
    PfxBatch *batch = g_new(PfxBatch, 1);

    *batch = (PfxBatch){
        .owner = owner,
        .program = g_strdup(program),
        .time = g_get_real_time() / G_USEC_PER_SEC,
        .sampler = "none",
        .event = "none",
        .period_ns = period_ns,
        .stacks = g_hash_table_new_full(hash_stack, stacks_equal, free_stack, NULL),
        .counts =
            g_hash_table_new_full(NULL, NULL, pfx_file_unref, (GDestroyNotify)g_hash_table_unref),
        .generations = g_array_new(FALSE, FALSE, sizeof(PfxGeneration)),
        .log = g_array_new(FALSE, FALSE, sizeof(PfxLogEntry)),
        .notes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
    };
    return batch;
}

void pfx_batch_free(void *data) {
    PfxBatch *batch = data;

    g_free(batch->program);
    g_hash_table_unref(batch->stacks);
    g_hash_table_unref(batch->counts);
    g_array_unref(batch->generations);
    for (guint i = 0; i < batch->log->len; i++)
        g_free(g_array_index(batch->log, PfxLogEntry, i).sentence);
    g_array_unref(batch->log);
    g_hash_table_unref(batch->notes);
    g_free(batch);
}

void pfx_batch_add_stack(PfxBatch *batch, const PfxStackFrame *frames, size_t depth, bool truncated,
                         uint64_t count) {
    PfxStack *stack = g_malloc(sizeof *stack + depth * sizeof *frames), *known;

    *stack = (PfxStack){ count, depth, truncated };
    memcpy(stack->frames, frames, depth * sizeof *frames);
    if ((known = g_hash_table_lookup(batch->stacks, stack))) {
        known->count += count;
        g_free(stack);
        return;
    }
    for (size_t i = 0; i < depth; i++)
        pfx_file_ref(frames[i].file);
    g_hash_table_add(batch->stacks, stack);
}

void pfx_batch_add_counts(PfxBatch *batch, PfxFile *file, const Pfx__FunctionCounts *counts) {
    GHashTable *functions = g_hash_table_lookup(batch->counts, file);

    if (!functions) {
        functions = pfx_counts_table_new();
        g_hash_table_insert(batch->counts, pfx_file_ref(file), functions);
    }
    pfx_counts_table_add(functions, counts);
}

void pfx_batch_note(PfxBatch *batch, const char *subject, const char *sentence) {
    g_hash_table_insert(batch->notes, g_strdup(subject), g_strdup(sentence));
}

void pfx_batch_log(PfxBatch *batch, int pid, const char *sentence) {
    PfxLogEntry entry = { g_get_real_time() / G_USEC_PER_SEC, pid, g_strdup(sentence) };

    g_array_append_val(batch->log, entry);
}
