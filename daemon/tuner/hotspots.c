#include "daemon/tuner/hotspots.h"

#include <math.h>

static const double MEMORY_NS = 10e9; /* CPU time in which a share falls to 1/e. */

/* Two thresholds, so that a function near one does not come and go. */
static const double BECOMES_HOT = 1e-4, BECOMES_COLD = 2e-5;

/* Room for chance above a share that kept code has left in the original. */
static const double REMNANT_FACTOR = 4, REMNANT_MARGIN = 0.002;

typedef struct {
    uint64_t offset, size;
    double weight; /* Its smoothed CPU time. */
    uint64_t recent;
    double claimed[PFX_PURPOSES]; /* The share that is no news. */
    bool is_hot, is_active;
} Function;

struct PfxHotspots {
    GArray *functions;
    GPtrArray *active; /* Those with any weight: a few among very many. */
    double weight;
    uint64_t recent;
};

PfxHotspots *pfx_hotspots_new(Pfx__Symbol *const *symbols, size_t count) {
    PfxHotspots *hotspots = g_new0(PfxHotspots, 1);

    hotspots->functions = g_array_sized_new(FALSE, FALSE, sizeof(Function), count);
    hotspots->active = g_ptr_array_new();
    for (size_t i = 0; i < count; i++)
        g_array_append_vals(hotspots->functions,
                            &(Function){ .offset = symbols[i]->offset, .size = symbols[i]->size },
                            1);
    return hotspots;
}

void pfx_hotspots_free(PfxHotspots *hotspots) {
    g_array_unref(hotspots->functions);
    g_ptr_array_unref(hotspots->active);
    g_free(hotspots);
}

void pfx_hotspots_add(PfxHotspots *hotspots, uint64_t offset, uint64_t cpu_ns) {
    Function *function = pfx_range_at(hotspots->functions, offset);

    hotspots->recent += cpu_ns;
    if (!function)
        return;
    if (!function->is_active)
        g_ptr_array_add(hotspots->active, function);
    function->is_active = true;
    function->recent += cpu_ns;
}

void pfx_hotspots_update(PfxHotspots *hotspots, bool has_kept_code) {
    double fading = exp(-(double)hotspots->recent / MEMORY_NS);

    hotspots->weight = hotspots->weight * fading + (double)hotspots->recent;
    hotspots->recent = 0;
    for (guint i = hotspots->active->len; i-- > 0;) {
        Function *function = hotspots->active->pdata[i];

        function->weight = function->weight * fading + (double)function->recent;
        function->recent = 0;
        double share = function->weight / hotspots->weight;
        function->is_active = share >= BECOMES_COLD;
        function->is_hot = share >= BECOMES_HOT || (function->is_hot && function->is_active);
        if (has_kept_code)
            function->claimed[PFX_FOR_OPTIMISING] =
                MIN(function->claimed[PFX_FOR_OPTIMISING], REMNANT_FACTOR * share + REMNANT_MARGIN);
        if (!function->is_active) {
            function->weight = 0;
            g_ptr_array_remove_index_fast(hotspots->active, i);
        }
    }
}

double pfx_hotspots_unclaimed(const PfxHotspots *hotspots, PfxPurpose purpose) {
    double share = 0;

    for (guint i = 0; i < hotspots->active->len; i++) {
        const Function *function = hotspots->active->pdata[i];

        if (function->is_hot)
            share += MAX(function->weight / hotspots->weight - function->claimed[purpose], 0);
    }
    return share;
}

void pfx_hotspots_claim(PfxHotspots *hotspots, PfxPurpose purpose, Pfx__Compile *request) {
    for (guint i = 0; i < hotspots->functions->len; i++) {
        Function *function = &g_array_index(hotspots->functions, Function, i);

        function->claimed[purpose] = function->is_hot;
        if (function->is_hot)
            PFX_APPEND(request, hot, function->offset);
    }
}

void pfx_hotspots_claim_one(PfxHotspots *hotspots, PfxPurpose purpose, uint64_t offset) {
    Function *function = pfx_range_at(hotspots->functions, offset);

    if (function)
        function->claimed[purpose] = 1;
}

void pfx_hotspots_release(PfxHotspots *hotspots, PfxPurpose purpose) {
    for (guint i = 0; i < hotspots->functions->len; i++)
        g_array_index(hotspots->functions, Function, i).claimed[purpose] = 0;
}
