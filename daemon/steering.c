#include "daemon/steering.h"

#include "daemon/intake.h"
#include "daemon/recorder.h"
#include "daemon/tuner/pool.h"

/* A process that is stopped follows when it runs again. */
enum { CHECK_MS = 2, PATIENCE_MS = 2000 };

typedef struct {
    PfxConnection *connection;
    Pfx__Steer__Action action;
    char *name;
    PfxProgramQuery program; /* The store resolves its owner. */
    uint64_t deadline_ms;
} Request;

static void free_request(Request *request) {
    g_rc_box_release(request->connection);
    g_free(request->name);
    g_free(request);
}

static bool concerns(const Request *request, const PfxPool *pool) {
    if (*request->name)
        return pool->owner == request->program.owner && g_str_equal(pool->program, request->name);
    return request->program.owner == 0 || pool->owner == request->program.owner;
}

static void reply_when_settled(uv_timer_t *timer) {
    Request *request = timer->data;
    const GPtrArray *pools = request->connection->daemon->pools;
    bool is_settled = true;

    for (guint i = 0; i < pools->len; i++)
        is_settled &= !concerns(request, pools->pdata[i]) || pfx_pool_is_settled(pools->pdata[i]);
    if (!is_settled && uv_now(timer->loop) < request->deadline_ms)
        return;
    g_autoptr(json_t) answer = json_pack("{s:b}", "settled", is_settled);
    pfx_connection_reply_json(request->connection, answer);
    pfx_handle_close(timer);
    free_request(request);
}

static bool write_store(PfxStore *store, void *data, GError **error) {
    Request *request = data;

    return pfx_store_steer(store, &request->program, request->action, error);
}

static void on_written(void *data, const GError *failure) {
    Request *request = data;
    const GPtrArray *pools = request->connection->daemon->pools;

    if (failure) {
        pfx_connection_reply_error(request->connection, failure->message);
        free_request(request);
        return;
    }
    for (guint i = 0; i < pools->len; i++) {
        PfxPool *pool = pools->pdata[i];

        if (concerns(request, pool) && request->action == PFX__STEER__ACTION__REVERT) {
            pfx_builds_hold_off(pool);
            pfx_contest_revert(pool, PFX_REVERTED, "on request");
        }
        /* A quarantine is of a binary, which the owner's other programs may use too. */
        if (concerns(request, pool) ||
            (pool->is_quarantined && pool->owner == request->program.owner))
            pfx_pool_recall(pool, request->action == PFX__STEER__ACTION__ON);
    }
    request->deadline_ms = uv_now(uv_default_loop()) + PATIENCE_MS;
    uv_timer_start(pfx_timer_new(request), reply_when_settled, CHECK_MS, CHECK_MS);
}

void pfx_steer(PfxConnection *connection, const Pfx__Steer *steer) {
    uid_t caller = connection->peer.uid, owner = steer->has_owner ? steer->owner : caller;

    if (caller != 0 && owner != caller) {
        pfx_connection_reply_error(connection, "only root may steer another user's programs");
        return;
    }
    Request *request = g_new0(Request, 1);
    request->connection = g_rc_box_acquire(connection);
    request->action = steer->action;
    request->name = g_utf8_make_valid(steer->name, -1);
    request->program =
        (PfxProgramQuery){ request->name,
                           caller == 0 && !steer->has_owner && *steer->name ? PFX_ANY_OWNER : owner,
                           caller };
    pfx_catch_up(connection->daemon);
    pfx_recorder_run(connection->daemon->recorder, write_store, on_written, request);
}
