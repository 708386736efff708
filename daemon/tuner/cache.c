/* What a pool keeps in the store: its kept code, and whether it may have any. */
#include "daemon/recorder.h"
#include "daemon/tuner/pool.h"

typedef struct {
    PfxPool *pool;
    PfxCodeKey key;
    PfxVerdicts verdicts;
    Pfx__KeptCode *kept;
} Errand;

static void run(PfxPool *pool, Pfx__KeptCode *kept, PfxStoreWork *work, PfxStoreDone *done) {
    Errand *errand = g_new(Errand, 1);

    *errand = (Errand){ g_rc_box_acquire(pool),
                        { pool->owner, pool->program, pool->file, pool->cpu },
                        .kept = kept };
    pfx_recorder_run(pool->daemon->recorder, work, done, errand);
}

static void finish(void *data, const GError *failure) {
    Errand *errand = data;

    if (failure)
        pfx_pool_log(errand->pool, 0, "cannot use the code cache: %s", failure->message);
    pfx_message_free(errand->kept);
    pfx_pool_unref(errand->pool);
    g_free(errand);
}

static bool read_store(PfxStore *store, void *data, GError **error) {
    Errand *errand = data;

    return pfx_store_recall(store, &errand->key, &errand->verdicts, &errand->kept, error);
}

static void cancel_detours(const PfxPool *pool) {
    for (guint i = 0; i < pool->members->len; i++) {
        const PfxMember *member = pool->members->pdata[i];

        if (pfx_member_is_on_detour(member))
            pfx_agent_signal(member->agent, PFX__ENVELOPE__BODY_CANCEL);
    }
}

static void on_recalled(void *data, const GError *failure) {
    Errand *errand = data;
    PfxPool *pool = errand->pool;
    PfxCode *code;

    pool->recalls--;
    pool->was_recalled = true;
    pool->must_recall_again = failure != NULL;
    pool->is_off = errand->verdicts.is_off || failure; /* It may have been switched off. */
    pool->is_quarantined =
        pool->saw_crash || (errand->verdicts.is_quarantined && pool->swap == PFX__SWAP__SWAP_NONE);
    if (pool->is_quarantined)
        pfx_pool_note(pool, "quarantined after a crash; `profixctl jit on` lifts that");
    if (!pfx_pool_is_allowed(pool)) {
        pfx_contest_stop(pool, "the JIT was switched off");
        cancel_detours(pool);
    } else if (errand->kept && !pool->kept.code && pool->accepts[PFX_FOR_OPTIMISING] &&
               pool->swap == PFX__SWAP__SWAP_NONE &&
               (code = pfx_code_new(g_steal_pointer(&errand->kept->object), pool->file, 0))) {
        pfx_contest_adopt(pool, code, errand->kept);
    }
    pfx_pool_advance(pool);
    finish(errand, failure);
}

void pfx_pool_recall(PfxPool *pool, bool forgives) {
    pool->saw_crash &= !forgives;
    pool->must_recall_again = false;
    pool->recalls++;
    run(pool, NULL, read_store, on_recalled);
}

static bool write_kept(PfxStore *store, void *data, GError **error) {
    const Errand *errand = data;

    return pfx_store_cache(store, &errand->key, errand->kept, error);
}

void pfx_pool_remember_kept(PfxPool *pool) {
    const PfxVersion *version = &pool->kept;
    Pfx__KeptCode kept = PFX__KEPT_CODE__INIT;

    if (version->code) {
        kept.object = version->code->object;
        kept.n_hot = version->hot->len;
        kept.hot = (uint64_t *)version->hot->data;
        kept.cost = version->record.cost;
        kept.cost_error = version->record.cost_error;
    }
    run(pool, version->code ? pfx_message_copy(&kept) : NULL, write_kept, finish);
}

static bool write_quarantine(PfxStore *store, void *data, GError **error) {
    return pfx_store_quarantine(store, &((Errand *)data)->key, error);
}

/* The same compiler would make the same mistake, so the binary gets no other code either. */
void pfx_pool_quarantine(PfxPool *pool, pid_t pid, int signal) {
    const GPtrArray *pools = pool->daemon->pools;

    pfx_pool_log(pool, pid, "crashed in the presence of new code: %s", g_strsignal(signal));
    run(pool, NULL, write_quarantine, finish);
    for (guint i = 0; i < pools->len; i++) {
        PfxPool *other = pools->pdata[i];

        if (other->owner != pool->owner || other->swap != PFX__SWAP__SWAP_NONE ||
            !pfx_file_is_same(other->file, pool->file))
            continue;
        other->is_quarantined = other->saw_crash = true;
        pfx_contest_revert(other, PFX_QUARANTINED, "a process crashed");
        pfx_pool_recall(other, false);
    }
}
