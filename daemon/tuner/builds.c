/* When a pool compiles, and what it asks of the worker. */
#include "daemon/recorder.h"
#include "daemon/tuner/pool.h"
#include "daemon/workers.h"

enum { LOOK_BACK_SECONDS = 300, MAX_SKIPS_NOTED = 100 };

/* This share of new hot code is a new phase. It is compiled after a short look, whatever came
 * before; smaller drift only renews the counting copies, and ever more rarely. */
static const double NEW_PHASE_SHARE = 0.10, DRIFT_SHARE = 0.01;
static const uint64_t LOOK_NS = 3 * PFX_NS_PER_S / 2;
static const uint64_t FIRST_GAP_NS[PFX_PURPOSES] = { 10 * PFX_NS_PER_S, 15 * PFX_NS_PER_S };

/* Below this share of its processes' CPU time, no gain could be measured. */
static const double MIN_OWN_SHARE = 0.03;

typedef struct {
    PfxPool *pool;
    Pfx__Job *job;
    PfxFds files;
} Evidence;

void pfx_builds_init(PfxPool *pool) {
    for (int purpose = 0; purpose < PFX_PURPOSES; purpose++) {
        pool->builds[purpose] = (PfxBackoff){ pool->own_ns + 2 * LOOK_NS, FIRST_GAP_NS[purpose] };
        pfx_hotspots_release(pool->hotspots, purpose);
    }
    /* Cached code hides the hotspots, yet an export needs counts. */
    pool->wants_retry[PFX_FOR_COUNTING] = true;
}

void pfx_builds_retry_later(PfxPool *pool, PfxPurpose purpose) {
    pool->wants_retry[purpose] = true;
    pool->builds[purpose].due_ns = pool->own_ns + pool->builds[purpose].gap_ns;
}

void pfx_builds_hold_off(PfxPool *pool) {
    pool->is_build_unwanted = pool->is_building && pool->building_for == PFX_FOR_OPTIMISING;
    pool->builds[PFX_FOR_OPTIMISING].gap_ns = PFX_MAX_GAP_NS;
    pfx_builds_retry_later(pool, PFX_FOR_OPTIMISING);
}

static bool has_new_phase(const PfxPool *pool, PfxPurpose purpose) {
    return pool->accepts[purpose] &&
           pfx_hotspots_unclaimed(pool->hotspots, purpose) >= NEW_PHASE_SHARE;
}

bool pfx_builds_see_new_phase(const PfxPool *pool) {
    return has_new_phase(pool, PFX_FOR_COUNTING) || has_new_phase(pool, PFX_FOR_OPTIMISING);
}

static void end_build(PfxPool *pool, PfxCode *code, const char *failure) {
    PfxPurpose purpose = pool->building_for;
    bool is_wanted = pfx_pool_is_allowed(pool) && !pool->is_build_unwanted;

    pool->is_building = pool->is_build_unwanted = false;
    pfx_back_off(&pool->builds[purpose], pool->own_ns);
    if (code)
        pfx_pool_add_code(pool, code);
    else if (pool->timer)
        pfx_pool_note(pool, "no %s code: %s",
                      purpose == PFX_FOR_COUNTING ? "counting" : "optimised", failure);

    if (pool->swap != PFX__SWAP__SWAP_NONE) {
        pfx_forced_built(pool, code);
    } else if (!code && purpose == PFX_FOR_OPTIMISING && pool->candidate.faces_kept && is_wanted) {
        pool->ignores_kept = true; /* It may have inlined everything that a trial could count. */
        pfx_builds_start(pool, purpose);
    } else if (!code || !is_wanted) {
        pfx_builds_retry_later(pool, purpose);
        pfx_code_unref(code);
    } else if (purpose == PFX_FOR_COUNTING) {
        pfx_bursts_start(pool, code);
    } else {
        pfx_contest_enter(pool, code);
    }
    pfx_pool_advance(pool);
    pfx_pool_unref(pool);
}

static void on_compiled(Pfx__Result *owned, void *data) {
    g_autoptr(Pfx__Result) result = owned;
    g_autoptr(GError) error = NULL;
    PfxPool *pool = data;

    for (size_t i = 0; i < MIN(result->n_skipped, MAX_SKIPS_NOTED); i++)
        pfx_batch_note(pfx_pool_batch(pool), result->skipped[i]->function,
                       result->skipped[i]->reason);
    PfxCode *code = pfx_code_of_result(result, pool->file, &error);
    end_build(pool, code, error ? error->message : NULL);
}

static bool read_evidence(PfxStore *store, void *data, GError **error) {
    Evidence *evidence = data;
    const PfxPool *pool = evidence->pool;

    return pfx_store_load(store, &(PfxProgramQuery){ pool->program, pool->owner, pool->owner },
                          g_get_real_time() / G_USEC_PER_SEC - LOOK_BACK_SECONDS, pool->file,
                          evidence->job, &evidence->files, error);
}

static void on_evidence(void *data, const GError *failure) {
    g_autofree Evidence *evidence = data;
    g_autoptr(Pfx__Job) job = evidence->job;

    if (failure)
        end_build(evidence->pool, NULL, failure->message);
    else
        pfx_workers_run(evidence->pool->daemon->workers, g_steal_pointer(&job), &evidence->files,
                        on_compiled, evidence->pool);
    pfx_fds_close(&evidence->files);
}

/* A trial cannot count calls that kept code has inlined, nor those of an earlier phase. */
static void exclude_units(const PfxPool *pool, Pfx__Compile *request) {
    const Pfx__Object *kept = pool->candidate.faces_kept ? pool->kept.code->object : NULL;
    const Pfx__Object *counting = pool->counting ? pool->counting->object : NULL;

    for (size_t i = 0; counting && g_hash_table_size(pool->running) && i < counting->n_counted; i++)
        if (!g_hash_table_contains(pool->running, &counting->counted[i]->function))
            PFX_APPEND(request, not_units, counting->counted[i]->function);
    for (size_t i = 0; kept && i < kept->n_inlinable; i++)
        PFX_APPEND(request, not_units, kept->inlinable[i]);
}

void pfx_builds_start(PfxPool *pool, PfxPurpose purpose) {
    Pfx__Compile *request = pfx_message_new(&pfx__compile__descriptor);
    Evidence *evidence = g_new0(Evidence, 1);

    request->counting = purpose == PFX_FOR_COUNTING;
    request->unsampled = pool->is_blind;
    request->whole = pool->swap != PFX__SWAP__SWAP_NONE;
    for (guint i = 0; i < pool->members->len; i++)
        request->marks_progress |= ((PfxMember *)pool->members->pdata[i])->agent->marks_progress;
    for (guint i = 0; i < pool->interposed->len; i++)
        PFX_APPEND(request, interposed, g_array_index(pool->interposed, uint64_t, i));
    pfx_hotspots_claim(pool->hotspots, purpose, request);
    if (purpose == PFX_FOR_OPTIMISING) {
        pool->hurried_at_ns = 0;
        pfx_version_clear(&pool->candidate);
        pool->candidate.hot = g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(uint64_t)),
                                                  request->hot, request->n_hot);
        pool->candidate.faces_kept = pool->kept.code && !pool->ignores_kept;
        pool->ignores_kept = false;
        exclude_units(pool, request);
    }
    pool->is_building = true;
    pool->building_for = purpose;
    pool->wants_retry[purpose] = false;

    evidence->pool = g_rc_box_acquire(pool);
    evidence->job = pfx_message_new(&pfx__job__descriptor);
    evidence->job->task_case = PFX__JOB__TASK_COMPILE;
    evidence->job->compile = request;
    pfx_pool_batch(pool); /* So that the store knows the program. */
    pfx_recorder_run(pool->daemon->recorder, read_evidence, on_evidence, evidence);
}

static bool is_due(const PfxPool *pool, PfxPurpose purpose) {
    bool has_drifted = purpose == PFX_FOR_COUNTING &&
                       pfx_hotspots_unclaimed(pool->hotspots, purpose) >= DRIFT_SHARE;

    if (!pool->accepts[purpose])
        return false;
    if (has_new_phase(pool, purpose) ||
        (has_drifted && has_new_phase(pool, PFX_FOR_OPTIMISING) && !pfx_bursts_are_fresh(pool)))
        return pool->own_ns >= pool->new_phase_ns + LOOK_NS;
    return pool->own_ns >= pool->builds[purpose].due_ns &&
           (pool->wants_retry[purpose] || has_drifted ||
            (pool->is_blind && purpose == PFX_FOR_OPTIMISING));
}

void pfx_builds_advance(PfxPool *pool) {
    if (!pfx_builds_see_new_phase(pool))
        pool->new_phase_ns = 0;
    else if (pool->new_phase_ns == 0)
        pool->new_phase_ns = pool->own_ns;
    if (pool->early_bursts_left > 0) /* On many cores they span much CPU time. */
        pool->hurried_at_ns = pool->own_ns;
    if (pool->is_building || pool->trial || pool->early_bursts_left > 0 ||
        !pfx_pool_draw_member(pool, NULL))
        return;

    for (int purpose = 0; purpose < PFX_PURPOSES; purpose++) {
        if (!is_due(pool, purpose))
            continue;
        if (pool->recent_own_ns < MIN_OWN_SHARE * pool->recent_cpu_ns)
            pfx_pool_note(pool, "left alone: nearly all CPU time goes to the kernel or other code");
        else if (purpose == PFX_FOR_OPTIMISING && pool->counting && !pfx_bursts_are_fresh(pool))
            pfx_bursts_hurry(pool);
        else
            pfx_builds_start(pool, purpose);
        return;
    }
}
