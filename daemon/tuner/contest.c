/* Which optimised code a pool keeps. A trial runs in one of its processes, and only a winner goes
 * to the others. */
#include "daemon/tuner/pool.h"

/* Cached code won under a workload that may have changed since. */
static const uint64_t FIRST_RETRIAL_NS = 60 * PFX_NS_PER_S, CACHED_RETRIAL_NS = 10 * PFX_NS_PER_S;

/* After a fair loss. The same workload would give the same code, and each attempt costs time. */
static const uint64_t REMATCH_NS = 600 * PFX_NS_PER_S;

void pfx_version_clear(PfxVersion *version) {
    g_clear_pointer(&version->code, pfx_code_unref);
    g_clear_pointer(&version->hot, g_array_unref);
}

static void record(const PfxPool *pool, PfxVersion *version, PfxGenerationState state) {
    version->record.state = state;
    g_array_append_val(pfx_pool_batch(pool)->generations, version->record);
}

static void end_trial(PfxPool *pool) {
    if (pool->contestant && pool->contestant->command == PFX__ENVELOPE__BODY_TRIAL)
        pfx_agent_signal(pool->contestant->agent, PFX__ENVELOPE__BODY_CANCEL);
    g_clear_pointer(&pool->trial, pfx_trial_free);
    pool->contestant = NULL;
}

static void claim_hotspots(const PfxPool *pool, const PfxVersion *version) {
    for (guint i = 0; i < version->hot->len; i++)
        pfx_hotspots_claim_one(pool->hotspots, PFX_FOR_OPTIMISING,
                               g_array_index(version->hot, uint64_t, i));
}

/* The same hot code gets another chance, after the ever longer gap between builds. */
static void discard(PfxPool *pool, PfxVersion *version, PfxGenerationState state,
                    const char *reason) {
    const char *verb = state == PFX_QUARANTINED ? "quarantined" : "reverted";

    record(pool, version, state);
    pfx_pool_log(pool, 0, "%s: %s", verb, reason);
    pfx_pool_note(pool, "%s: %s", verb, reason);
    claim_hotspots(pool, version);
    pfx_version_clear(version);
    pfx_builds_retry_later(pool, PFX_FOR_OPTIMISING);
}

void pfx_contest_stop(PfxPool *pool, const char *reason) {
    end_trial(pool);
    if (pool->candidate.code)
        discard(pool, &pool->candidate, PFX_REVERTED, reason);
}

void pfx_contest_revert(PfxPool *pool, PfxGenerationState state, const char *reason) {
    end_trial(pool);
    if (pool->candidate.code)
        discard(pool, &pool->candidate, state, reason);
    if (pool->kept.code) {
        discard(pool, &pool->kept, state, reason);
        pfx_pool_remember_kept(pool);
    }
}

static void begin_record(PfxVersion *version, PfxCode *code) {
    version->code = code;
    version->record = pfx_generation_of(code);
}

void pfx_contest_enter(PfxPool *pool, PfxCode *code) {
    begin_record(&pool->candidate, code);
    pool->trial = pfx_trial_new();
    record(pool, &pool->candidate, PFX_INSTALLED);
}

static void start_keeping(PfxPool *pool, const char *how) {
    double gain = 100 * (1 - pool->kept.record.cost);

    record(pool, &pool->kept, PFX_KEPT);
    pfx_pool_log(pool, 0, "%s: it does the same work in %.1f%% less CPU time", how, gain);
    pfx_pool_note(pool, "%s: it does the same work in %.1f%% less CPU time", how, gain);
    pool->retrials.gap_ns = FIRST_RETRIAL_NS;
    pfx_back_off(&pool->retrials, pool->own_ns);
}

void pfx_contest_adopt(PfxPool *pool, PfxCode *code, const Pfx__KeptCode *cached) {
    pfx_pool_add_code(pool, code);
    begin_record(&pool->kept, code);
    pool->kept.record.cost = cached->cost;
    pool->kept.record.cost_error = cached->cost_error;
    pool->kept.hot = g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(uint64_t)), cached->hot,
                                         cached->n_hot);
    claim_hotspots(pool, &pool->kept);
    start_keeping(pool, "taken from the cache");
    pool->retrials.due_ns = pool->own_ns + CACHED_RETRIAL_NS;
}

static void judge_candidate(PfxPool *pool, PfxVerdict verdict) {
    if (verdict == PFX_NOT_FASTER) {
        PfxBackoff *builds = &pool->builds[PFX_FOR_OPTIMISING];

        builds->gap_ns = MAX(builds->gap_ns, REMATCH_NS);
        pfx_contest_stop(pool, "the new code was not measurably faster");
    } else if (verdict == PFX_NO_WORK_SEEN) {
        pfx_contest_stop(
            pool, "no work could be counted in the trial; call profix_progress() after each piece");
    } else {
        end_trial(pool);
        pfx_version_clear(&pool->kept);
        pool->kept = pool->candidate;
        pool->candidate = (PfxVersion){ 0 };
        start_keeping(pool, "kept");
        pfx_pool_remember_kept(pool);
    }
}

/* Kept code has proved itself once, so it goes only if it now measures slower than the original. */
static void judge_again(PfxPool *pool, double cost, double cost_error) {
    end_trial(pool);
    if (cost == 0)
        return;
    pool->kept.record.cost = cost;
    pool->kept.record.cost_error = cost_error;
    if (cost >= 1) {
        pfx_contest_revert(pool, PFX_REVERTED, "tried again, it was no longer faster");
    } else {
        record(pool, &pool->kept, PFX_KEPT);
        pfx_pool_log(pool, 0, "tried again and kept: %.1f%% less CPU time", 100 * (1 - cost));
    }
}

static void on_round(PfxMember *member, const Pfx__Outcome *outcome) {
    PfxPool *pool = member->pool;
    double cost, cost_error;

    for (guint i = 0; i < member->images->len; i++)
        if (!pfx_code_is_counting(((PfxLoadedImage *)member->images->pdata[i])->code))
            ((PfxLoadedImage *)member->images->pdata[i])->stray_ns = 0;
    if (pool->contestant != member)
        return;
    if (*outcome->error) {
        pfx_contest_stop(pool, outcome->error);
        return;
    }
    if (outcome->n_old_slices == 0) /* It has gone idle. */
        member->activity = 0;
    PfxVerdict verdict = pfx_trial_add(pool->trial, outcome, &cost, &cost_error);
    if (verdict != PFX_UNDECIDED && !pool->candidate.code) {
        judge_again(pool, cost, cost_error);
    } else if (verdict != PFX_UNDECIDED) {
        pool->candidate.record.cost = cost;
        pool->candidate.record.cost_error = cost_error;
        judge_candidate(pool, verdict);
    }
}

static bool faces_kept(const PfxPool *pool) {
    return pool->candidate.code && pool->candidate.faces_kept;
}

static void run_round(PfxPool *pool, PfxMember *member, PfxLoadedImage *image) {
    const PfxLoadedImage *baseline =
        faces_kept(pool) ? pfx_member_find_image(member, member->kept) : NULL;
    protobuf_c_boolean new_first[PFX_PAIRS_PER_ROUND];
    Pfx__Trial round = PFX__TRIAL__INIT;

    for (size_t i = 0; i < PFX_PAIRS_PER_ROUND; i++)
        new_first[i] = g_random_boolean();
    round.image = image->id;
    round.baseline = baseline ? baseline->id : 0;
    round.slice_cpu_ns = PFX_SLICE_CPU_NS;
    round.n_new_first = PFX_PAIRS_PER_ROUND;
    round.new_first = new_first;
    pfx_member_command(member, PFX__ENVELOPE__BODY_TRIAL, &round, image, on_round);
}

static void choose_contestant(PfxPool *pool, const PfxCode *code) {
    const PfxMember *before = pool->contestant;

    if (before &&
        (before->command == PFX__ENVELOPE__BODY_TRIAL || pfx_member_can_work(before, code)))
        return;
    PfxMember *drawn = pfx_pool_draw_member(pool, code);
    if (!drawn && pfx_pool_draw_member(pool, NULL)) {
        pfx_contest_stop(pool, "no process can load it");
    } else if (drawn) {
        pool->contestant = drawn;
        pfx_pool_log(pool, drawn->agent->process->pid, "trying %u functions against the %s code",
                     code->object->functions, faces_kept(pool) ? "kept" : "original");
        if (pool->candidate.code) {
            pool->candidate.record.pid = drawn->agent->process->pid;
            record(pool, &pool->candidate, PFX_INSTALLED);
        }
    }
}

void pfx_contest_advance(PfxPool *pool) {
    bool has_better_use =
        pool->is_building || pool->early_bursts_left > 0 || pfx_builds_see_new_phase(pool);

    if (pool->trial && !pool->candidate.code && has_better_use)
        end_trial(pool);
    if (!pool->trial && pool->kept.code && pool->own_ns >= pool->retrials.due_ns &&
        !has_better_use) {
        pool->trial = pfx_trial_new();
        pfx_back_off(&pool->retrials, pool->own_ns);
    }
    if (!pool->trial)
        return;
    PfxCode *code = pool->candidate.code ? pool->candidate.code : pool->kept.code;
    choose_contestant(pool, code);
    PfxMember *member = pool->contestant;
    PfxLoadedImage *image =
        member && pfx_member_can_work(member, code) ? pfx_member_ready_image(member, code) : NULL;
    if (image)
        run_round(pool, member, image);
}
