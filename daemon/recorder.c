#include "daemon/recorder.h"

#include "daemon/log.h"

enum {
    FLUSH_INTERVAL_MS = 10 * 1000,
    EXPIRY_INTERVAL_MS = 3600 * 1000,
    FIRST_EXPIRY_MS = 30 * 1000
};

struct PfxRecorder {
    PfxStore *store;
    GThreadPool *thread;
    GAsyncQueue *finished;
    uv_async_t wake;
    GHashTable *batches; /* By owner, period and name. */
    GQueue oldest_first; /* So that a later verdict or note replaces an earlier one. */
    size_t tasks;
    char *write_failure; /* Of the latest batch. */
};

typedef struct {
    PfxStoreWork *work;
    PfxStoreDone *done;
    void *data;
    GError *failure;
} Task;

static void run_task(void *data, void *user_data) {
    PfxRecorder *recorder = user_data;
    Task *task = data;

    task->work(recorder->store, task->data, &task->failure);
    g_async_queue_push(recorder->finished, task);
    uv_async_send(&recorder->wake);
}

static void finish_tasks(uv_async_t *wake) {
    PfxRecorder *recorder = wake->data;

    for (Task *task; (task = g_async_queue_try_pop(recorder->finished));) {
        task->done(task->data, task->failure);
        g_clear_error(&task->failure);
        g_free(task);
        recorder->tasks--;
    }
}

static void submit(PfxRecorder *recorder, PfxStoreWork *work, PfxStoreDone *done, void *data) {
    recorder->tasks++;
    g_thread_pool_push(recorder->thread, g_memdup2(&(Task){ work, done, data, NULL }, sizeof(Task)),
                       NULL);
}

static bool expire(PfxStore *store, void *unused, GError **error) {
    return pfx_store_expire(store, error);
}

static void complain(void *unused, const GError *failure) {
    if (failure)
        pfx_daemon_log("cannot write to the store: %s", failure->message);
}

typedef struct {
    PfxRecorder *recorder;
    PfxBatch *batch;
} Write;

/* It complains here, as the last writes end after the loop has. */
static bool write_batch(PfxStore *store, void *data, GError **error) {
    g_autoptr(PfxBatch) batch = ((Write *)data)->batch;
    bool ok = pfx_store_add(store, batch, error);

    complain(NULL, *error);
    return ok;
}

static void on_written(void *data, const GError *failure) {
    g_autofree Write *write = data;

    g_free(write->recorder->write_failure);
    write->recorder->write_failure = failure ? g_strdup(failure->message) : NULL;
}

void pfx_recorder_flush(PfxRecorder *recorder) {
    for (PfxBatch *batch; (batch = g_queue_pop_head(&recorder->oldest_first));)
        submit(recorder, write_batch, on_written,
               g_memdup2(&(Write){ recorder, batch }, sizeof(Write)));
    g_hash_table_remove_all(recorder->batches);
}

void pfx_recorder_run(PfxRecorder *recorder, PfxStoreWork *work, PfxStoreDone *done, void *data) {
    pfx_recorder_flush(recorder);
    submit(recorder, work, done, data);
}

PfxBatch *pfx_recorder_batch(PfxRecorder *recorder, uid_t owner, const char *program,
                             uint64_t period_ns) {
    g_autofree char *key =
        g_strdup_printf("%u %" G_GUINT64_FORMAT " %s", owner, period_ns, program);
    PfxBatch *batch = g_hash_table_lookup(recorder->batches, key);

    if (!batch) {
        batch = pfx_batch_new(owner, program, period_ns);
        g_hash_table_insert(recorder->batches, g_steal_pointer(&key), batch);
        g_queue_push_tail(&recorder->oldest_first, batch);
    }
    return batch;
}

static void on_flush_timer(uv_timer_t *timer) {
    pfx_recorder_flush(timer->data);
}

static void on_expiry_timer(uv_timer_t *timer) {
    submit(timer->data, expire, complain, NULL);
}

PfxRecorder *pfx_recorder_new(const char *state_dir, GError **error) {
    PfxStore *store = pfx_store_open(state_dir, error);

    if (!store)
        return NULL;
    PfxRecorder *recorder = g_new0(PfxRecorder, 1);
    recorder->store = store;
    recorder->thread = g_thread_pool_new(run_task, recorder, 1, TRUE, NULL);
    recorder->finished = g_async_queue_new();
    recorder->batches = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    uv_async_init(uv_default_loop(), &recorder->wake, finish_tasks);
    recorder->wake.data = recorder;
    uv_timer_start(pfx_timer_new(recorder), on_flush_timer, FLUSH_INTERVAL_MS, FLUSH_INTERVAL_MS);
    uv_timer_start(pfx_timer_new(recorder), on_expiry_timer, FIRST_EXPIRY_MS, EXPIRY_INTERVAL_MS);
    return recorder;
}

const char *pfx_recorder_write_failure(const PfxRecorder *recorder) {
    return recorder->write_failure;
}

bool pfx_recorder_is_idle(const PfxRecorder *recorder) {
    return recorder->tasks == 0 && g_hash_table_size(recorder->batches) == 0;
}

void pfx_recorder_finish(PfxRecorder *recorder) {
    pfx_recorder_flush(recorder);
    g_thread_pool_free(recorder->thread, FALSE, TRUE);
    pfx_store_free(recorder->store);
}
