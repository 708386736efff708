#include "daemon/tuner/pool.h"

#include "daemon/log.h"
#include "daemon/recorder.h"
#include "daemon/tuner/tuner.h"
#include "daemon/workers.h"

enum {
    LINGER_TICKS = 10 * 60 * 1000 / PFX_POOL_TICK_MS,
    RECALL_TICKS = 30 * 1000 / PFX_POOL_TICK_MS,
    CODES_REMEMBERED = 8
};

static const double ACTIVITY_FADING = 0.5, SHARE_FADING = 0.95; /* In a tick. */

PfxBatch *pfx_pool_batch(const PfxPool *pool) {
    return pfx_recorder_batch(pool->daemon->recorder, pool->owner, pool->program, 0);
}

/* A program's executable needs no naming; its libraries do. */
static char *sentence_of(const PfxPool *pool, const char *format, va_list arguments)
    G_GNUC_PRINTF(2, 0);
static char *sentence_of(const PfxPool *pool, const char *format, va_list arguments) {
    g_autofree char *text = g_strdup_vprintf(format, arguments);

    return g_str_equal(pool->file->name, pool->program)
               ? g_steal_pointer(&text)
               : g_strconcat(text, " (", pool->file->name, ")", NULL);
}

void pfx_pool_log(const PfxPool *pool, pid_t pid, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *sentence = sentence_of(pool, format, arguments);
    va_end(arguments);
    if (pid)
        pfx_daemon_log("%s[%d]: %s", pool->program, pid, sentence);
    else
        pfx_daemon_log("%s: %s", pool->program, sentence);
    pfx_batch_log(pfx_pool_batch(pool), pid, sentence);
}

void pfx_pool_note(const PfxPool *pool, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *sentence = sentence_of(pool, format, arguments);
    va_end(arguments);
    pfx_batch_note(pfx_pool_batch(pool), "", sentence);
}

void pfx_back_off(PfxBackoff *backoff, uint64_t now_ns) {
    backoff->due_ns = now_ns + backoff->gap_ns;
    backoff->gap_ns = MIN(2 * backoff->gap_ns, PFX_MAX_GAP_NS);
}

bool pfx_pool_is_allowed(const PfxPool *pool) {
    return pool->timer && pool->was_recalled && !pool->is_off && !pool->is_quarantined;
}

static bool keep_everywhere(PfxPool *pool) {
    bool is_allowed = pfx_pool_is_allowed(pool), is_settled = true;

    for (guint i = 0; i < pool->members->len; i++) {
        PfxMember *member = pool->members->pdata[i];
        PfxCode *code = is_allowed ? pool->kept.code : NULL;

        is_settled &=
            pfx_member_keep(member, code) && (is_allowed || !pfx_member_is_on_detour(member));
    }
    return is_settled;
}

bool pfx_pool_is_settled(PfxPool *pool) {
    return pool->recalls == 0 &&
           ((pool->swap != PFX__SWAP__SWAP_NONE && pfx_pool_is_allowed(pool)) ||
            keep_everywhere(pool));
}

static void take_steps(PfxPool *pool) {
    if (pool->swap != PFX__SWAP__SWAP_NONE && pfx_pool_is_allowed(pool)) {
        pfx_forced_advance(pool);
        return;
    }
    keep_everywhere(pool);
    if (!pool->is_quarantined)
        pfx_rescue_advance(pool);
    if (pfx_pool_is_allowed(pool)) {
        pfx_contest_advance(pool);
        pfx_builds_advance(pool);
    }
}

/* A step that fails at once comes back here. */
void pfx_pool_advance(PfxPool *pool) {
    pool->must_advance_again = true;
    if (pool->is_advancing || !pool->timer || !pool->was_recalled)
        return;
    for (pool->is_advancing = true; pool->must_advance_again;) {
        pool->must_advance_again = false;
        take_steps(pool);
    }
    pool->is_advancing = false;
    for (guint i = 0; i < pool->members->len; i++)
        pfx_tuner_proceed_if_ready(((PfxMember *)pool->members->pdata[i])->agent);
}

void pfx_pool_add_code(PfxPool *pool, PfxCode *code) {
    if (pool->codes->len >= CODES_REMEMBERED)
        g_ptr_array_remove_index(pool->codes, pool->codes->pdata[0] == pool->kept.code);
    g_ptr_array_add(pool->codes, g_rc_box_acquire(code));
}

void pfx_pool_add_interposed(PfxPool *pool, const Pfx__Outcome *outcome) {
    guint known = pool->interposed->len;

    for (size_t i = 0; i < outcome->n_interposed; i++)
        if (!g_array_binary_search(pool->interposed, &outcome->interposed[i], pfx_compare_u64,
                                   NULL))
            g_array_insert_val(pool->interposed,
                               pfx_count_below(pool->interposed->data, pool->interposed->len,
                                               sizeof(uint64_t), outcome->interposed[i]),
                               outcome->interposed[i]);
    if (pool->interposed->len == known)
        return;
    pfx_contest_revert(pool, PFX_REVERTED, "other files stand in for some of its functions");
    g_clear_pointer(&pool->counting, pfx_code_unref);
    pool->early_bursts_left = pool->forced_builds = 0;
    pfx_builds_init(pool);
}

PfxMember *pfx_pool_draw_member(const PfxPool *pool, const PfxCode *code) {
    PfxMember *drawn = NULL;
    double total = 0;

    for (guint i = 0; i < pool->members->len; i++) {
        PfxMember *member = pool->members->pdata[i];

        if (!pfx_member_can_work(member, code))
            continue;
        total += member->activity;
        if (g_random_double() * total <= member->activity)
            drawn = member;
    }
    return drawn;
}

static void clear_pool(void *data) {
    PfxPool *pool = data;

    g_free(pool->program);
    g_free(pool->cpu);
    pfx_file_unref(pool->file);
    g_ptr_array_unref(pool->members);
    g_ptr_array_unref(pool->codes);
    g_array_unref(pool->interposed);
    g_hash_table_unref(pool->running);
    pfx_hotspots_free(pool->hotspots);
    pfx_code_unref(pool->counting);
    pfx_version_clear(&pool->kept);
    pfx_version_clear(&pool->candidate);
    g_clear_pointer(&pool->trial, pfx_trial_free);
    for (int purpose = 0; purpose < PFX_PURPOSES; purpose++)
        pfx_code_unref(pool->forced[purpose]);
}

void pfx_pool_unref(PfxPool *pool) {
    g_rc_box_release_full(pool, clear_pool);
}

static void end(PfxPool *pool) {
    pfx_contest_stop(pool, "its processes ended before the trial did");
    g_ptr_array_remove(pool->daemon->pools, pool);
    pfx_workers_cancel(pool->daemon->workers, pool);
    g_clear_pointer(&pool->timer, pfx_handle_close);
    g_clear_pointer(&pool->burst_timer, pfx_handle_close);
    pfx_pool_unref(pool);
}

void pfx_pool_add_own_time(PfxMember *member, uint64_t cpu_ns) {
    member->activity += (double)cpu_ns;
    member->pool->own_ns += cpu_ns;
    member->pool->recent_own_ns += (double)cpu_ns;
}

/* Without samples, the time may have gone to any binary, or to any code that the process holds. */
static void add_unsampled_time(PfxMember *member, uint64_t cpu_ns) {
    pfx_pool_add_own_time(member, cpu_ns);
    for (guint i = 0; i < member->images->len; i++) {
        PfxLoadedImage *image = member->images->pdata[i];

        image->stray_ns += image->code->id != member->kept ? cpu_ns : 0;
    }
}

static void on_tick(uv_timer_t *timer) {
    PfxPool *pool = timer->data;

    pool->empty_ticks = pool->members->len == 0 ? pool->empty_ticks + 1 : 0;
    if (pool->empty_ticks >= LINGER_TICKS) {
        end(pool);
        return;
    }
    if (++pool->ticks % RECALL_TICKS == 0 && pool->must_recall_again)
        pfx_pool_recall(pool, false);
    pool->recent_own_ns *= SHARE_FADING;
    pool->recent_cpu_ns *= SHARE_FADING;
    for (guint i = 0; i < pool->members->len; i++) {
        PfxMember *member = pool->members->pdata[i];
        uint64_t cpu_ns = MAX(pfx_cpu_ns_of(member->agent->process->pid), member->cpu_ns);

        pfx_forced_collect(member, cpu_ns - member->cpu_ns);
        pool->recent_cpu_ns += (double)(cpu_ns - member->cpu_ns);
        if (pool->is_blind)
            add_unsampled_time(member, cpu_ns - member->cpu_ns);
        member->cpu_ns = cpu_ns;
        if (pool->is_blind || member->agent->process->session->sampler)
            member->activity *= ACTIVITY_FADING;
    }
    pfx_hotspots_update(pool->hotspots, pool->kept.code != NULL);
    pfx_pool_advance(pool);
}

static bool suits(const PfxPool *pool, const PfxMember *member) {
    const PfxProcess *process = member->agent->process;
    const Pfx__Hello *hello = member->agent->hello;

    return pool->owner == process->owner && g_str_equal(pool->program, process->program) &&
           pfx_file_is_same(pool->file, member->file) && pool->swap == hello->swap &&
           pool->is_blind == process->session->is_blind &&
           pool->accepts[PFX_FOR_COUNTING] == !!hello->accepts_counting &&
           pool->accepts[PFX_FOR_OPTIMISING] == !!hello->accepts_optimised;
}

static PfxPool *pool_new(const PfxMember *first, const Pfx__Inspection *inspection) {
    const PfxAgent *agent = first->agent;
    PfxPool *pool = g_rc_box_new(PfxPool);

    *pool = (PfxPool){
        .daemon = agent->connection->daemon,
        .owner = agent->process->owner,
        .program = g_strdup(agent->process->program),
        .file = pfx_file_ref(first->file),
        .cpu = g_strconcat(PFX_VERSION " ", inspection->cpu, NULL),
        .accepts = { agent->hello->accepts_counting, agent->hello->accepts_optimised },
        .swap = agent->hello->swap,
        .is_blind = agent->process->session->is_blind,
        .members = g_ptr_array_new(),
        .timer = pfx_timer_new(pool),
        .codes = g_ptr_array_new_with_free_func(pfx_code_unref),
        .interposed = g_array_new(FALSE, FALSE, sizeof(uint64_t)),
        .hotspots = pfx_hotspots_new(inspection->symbols, inspection->n_symbols),
        .text_offset = inspection->text_offset,
        .burst_timer = pfx_timer_new(pool),
        .running = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
    };
    g_ptr_array_add(pool->daemon->pools, pool);
    uv_timer_start(pool->timer, on_tick, PFX_POOL_TICK_MS, PFX_POOL_TICK_MS);
    pfx_builds_init(pool);
    pfx_pool_recall(pool, false);
    return pool;
}

static void learn_held_images(PfxMember *member) {
    const Pfx__Hello *hello = member->agent->hello;
    const GPtrArray *codes = member->pool->codes;

    for (size_t i = hello->n_images; i-- > 0;) {
        Pfx__HeldImage *held = hello->images[i];

        if (held->module != member->address)
            continue;
        held->module = 0; /* A library that is loaded there later has none of this. */
        if (held->is_kept)
            member->kept = held->code;
        for (guint j = 0; j < codes->len; j++)
            if (((PfxCode *)codes->pdata[j])->id == held->code)
                pfx_member_add_image(member, codes->pdata[j], held->image);
    }
}

void pfx_pool_join(PfxMember *member, const Pfx__Inspection *inspection) {
    const GPtrArray *pools = member->agent->connection->daemon->pools;

    for (guint i = 0; !member->pool && i < pools->len; i++)
        if (suits(pools->pdata[i], member))
            member->pool = pools->pdata[i];
    if (!member->pool)
        member->pool = pool_new(member, inspection);
    g_ptr_array_add(member->pool->members, member);
    learn_held_images(member);
    member->is_new = true;
}

void pfx_pool_leave(PfxMember *member) {
    PfxPool *pool = member->pool;

    pfx_forced_collect(member, PFX_NS_PER_MS * PFX_POOL_TICK_MS / 2); /* Its clock may be gone. */
    if (pool->contestant == member)
        pool->contestant = NULL;
    g_ptr_array_remove(pool->members, member);
    member->pool = NULL;
}
