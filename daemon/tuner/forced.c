/* Forced swaps, with which a program's own tests can judge all of its new code. Everything is
 * compiled, and goes in before main() with no trial. */
#include "daemon/tuner/pool.h"

enum { TICKS_PER_SWAP = 1000 / PFX_POOL_TICK_MS };

static bool is_wanted(const PfxPool *pool, PfxPurpose purpose) {
    return pool->accepts[purpose] &&
           pool->swap !=
               (purpose == PFX_FOR_COUNTING ? PFX__SWAP__SWAP_OPTIMISED : PFX__SWAP__SWAP_COUNTING);
}

void pfx_forced_built(PfxPool *pool, PfxCode *code) {
    pfx_code_unref(pool->forced[pool->building_for]);
    pool->forced[pool->building_for] = code;
    if (code && pool->building_for == PFX_FOR_OPTIMISING)
        g_array_append_vals(pfx_pool_batch(pool)->generations,
                            (PfxGeneration[]){ pfx_generation_of(code) }, 1);
}

static bool is_built(const PfxPool *pool) {
    return pool->forced_builds == PFX_PURPOSES && !pool->is_building;
}

static PfxCode *code_for_now(const PfxPool *pool) {
    unsigned turn = pool->ticks / TICKS_PER_SWAP % PFX_PURPOSES;

    return pool->forced[turn] ? pool->forced[turn] : pool->forced[PFX_PURPOSES - 1 - turn];
}

void pfx_forced_advance(PfxPool *pool) {
    while (!pool->is_building && pool->forced_builds < PFX_PURPOSES)
        if (is_wanted(pool, pool->forced_builds++))
            pfx_builds_start(pool, pool->forced_builds - 1);
    for (guint i = 0; is_built(pool) && i < pool->members->len; i++)
        pfx_member_keep(pool->members->pdata[i], code_for_now(pool));
}

void pfx_forced_collect(PfxMember *member, uint64_t cpu_ns) {
    const PfxLoadedImage *image = pfx_member_find_image(member, member->kept);

    if (image && image->counters)
        pfx_bursts_collect(member, image, cpu_ns);
}

bool pfx_forced_is_ready(const PfxMember *member) {
    const PfxPool *pool = member->pool;

    if (member->has_swapped || (pool->was_recalled && !pfx_pool_is_allowed(pool)))
        return true;
    return is_built(pool) &&
           (!code_for_now(pool) || pfx_member_refused(member, code_for_now(pool)));
}
