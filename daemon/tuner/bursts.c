/* Bursts in a pool: one process at a time, at random moments. */
#include "daemon/intake.h"
#include "daemon/tuner/pool.h"

static const uint64_t BURST_NS = 10 * PFX_NS_PER_MS, GAP_NS = 6000 * PFX_NS_PER_MS;

/* Bursts come more often while a first profile, or one for new hot code, is awaited. */
static const uint64_t EARLY_GAP_NS = 100 * PFX_NS_PER_MS;
enum { EARLY_BURSTS = 30 };
static const uint64_t FRESH_NS = 20 * PFX_NS_PER_S;

void pfx_bursts_collect(PfxMember *member, const PfxLoadedImage *image, uint64_t cpu_ns) {
    pfx_counter_reader_collect(image->counters, cpu_ns, pfx_process_batch(member->agent->process),
                               member->file, member->pool->running);
}

static void on_burst(PfxMember *member, const Pfx__Outcome *outcome) {
    PfxLoadedImage *image = member->commanded_image;
    PfxPool *pool = member->pool;

    pool->early_bursts_left -= pool->early_bursts_left > 0;
    image->stray_ns -= MIN(image->stray_ns, 2 * outcome->cpu_ns);
    if (*outcome->error)
        pfx_pool_note(pool, "no bursts: %s", outcome->error);
    else
        pfx_bursts_collect(member, image, outcome->cpu_ns);
}

static bool try_burst(PfxPool *pool, uint64_t gap_ns) {
    Pfx__Burst burst = PFX__BURST__INIT;

    if (!pfx_pool_is_allowed(pool) || pool->trial ||
        (pool->is_building && pool->building_for == PFX_FOR_COUNTING))
        return false;
    PfxMember *member = pfx_pool_draw_member(pool, pool->counting);
    if (!member && pfx_pool_draw_member(pool, NULL)) /* None can take the code. */
        pool->early_bursts_left = 0;
    uint64_t cpu_ns = member ? pfx_cpu_ns_of(member->agent->process->pid) : 0;
    PfxLoadedImage *image = member && cpu_ns >= member->burst_at_ns + gap_ns
                                ? pfx_member_ready_image(member, pool->counting)
                                : NULL;
    if (!image)
        return false;
    member->burst_at_ns = cpu_ns;
    burst.image = image->id;
    burst.cpu_ns = BURST_NS;
    pfx_member_command(member, PFX__ENVELOPE__BODY_BURST, &burst, image, on_burst);
    return true;
}

/* Fires at random, so that bursts do not fall in step with anything that the program does. The gap
 * is in CPU time and in wall time: on many cores CPU time flies, yet patching costs the same. */
static void on_timer(uv_timer_t *timer) {
    PfxPool *pool = timer->data;
    uint64_t gap_ns = pool->early_bursts_left ? EARLY_GAP_NS : GAP_NS;
    uint64_t gap_ms = gap_ns / PFX_NS_PER_MS;

    if (pool->counting)
        uv_timer_start(timer, on_timer,
                       (try_burst(pool, gap_ns * 3 / 4) ? gap_ms * 3 / 4 : gap_ms / 8) +
                           g_random_int() % (gap_ms / 2),
                       0);
}

void pfx_bursts_hurry(PfxPool *pool) {
    pool->early_bursts_left = EARLY_BURSTS;
    pool->hurried_at_ns = pool->own_ns;
    g_hash_table_remove_all(pool->running);
    uv_timer_start(pool->burst_timer, on_timer, 0, 0);
}

bool pfx_bursts_are_fresh(const PfxPool *pool) {
    return pool->hurried_at_ns > 0 && pool->own_ns - pool->hurried_at_ns < FRESH_NS;
}

void pfx_bursts_start(PfxPool *pool, PfxCode *code) {
    bool is_awaited = !pool->counting || pfx_builds_see_new_phase(pool);

    pfx_code_unref(pool->counting);
    pool->counting = code;
    if (is_awaited)
        pfx_bursts_hurry(pool);
}
