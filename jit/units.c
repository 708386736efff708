/* A trial is precise if the calls in a slice say where its time went. So the units are the
 * functions nearest to the work, each for a different part of it. One further up, such as a
 * request handler, costs too much more on some calls than on others. */
#include "jit/units.h"

#include "jit/work.h"
#include "proto/layout.h"

/* Calls per CPU second. Fewer are too coarse for a slice. */
static const double MIN_RATE = 20;

/* A unit is never inlined, which costs little up to the first rate. Functions that are too large
 * to gain much from inlining only pay for a jump, and may have the second. */
static const double CHEAP_RATE = 3e5, MAX_RATE = 3e7;
static const double LARGE_WORK_PER_CALL = 100;

enum { RECURSION_DEPTH = 3 };

typedef struct {
    PfxFunction *function;
    double score;
} Candidate;

static bool reaches(const PfxFunction *from, const PfxFunction *target, int depth) {
    for (guint i = 0; i < from->calls->len; i++) {
        const PfxFunction *callee = g_array_index(from->calls, PfxCall, i).callee->function;

        if (callee == target || (callee && depth > 1 && reaches(callee, target, depth - 1)))
            return true;
    }
    return false;
}

static double rate_of(const PfxFunction *function, double cpu_seconds) {
    return function->counts ? function->counts[0] / cpu_seconds : 0;
}

/* Every call of a unit must cross its entry in both versions. New code is built that way; the
 * original must not have inlined it, merged its calls or turned its recursion into a loop. */
static bool can_be_counted(const PfxFunction *function, GHashTable *inlined,
                           const Pfx__Compile *request, double cpu_seconds) {
    double rate = rate_of(function, cpu_seconds);

    /* Samples suggest calls even of a function that bursts never saw entered, such as main. */
    if (function->bursts && function->value_scale == 0)
        return false;
    if (rate < MIN_RATE || rate > MAX_RATE || function->is_pure || pfx_is_hidden(function, inlined))
        return false;
    for (size_t i = 0; i < request->n_not_units; i++)
        if (request->not_units[i] == function->id)
            return false;
    return !reaches(function, function, RECURSION_DEPTH);
}

static bool is_cheap(const PfxFunction *function, double cpu_seconds) {
    return rate_of(function, cpu_seconds) <= CHEAP_RATE ||
           pfx_own_work(function) >= LARGE_WORK_PER_CALL * function->counts[0];
}

static bool is_outside(const PfxFunction *function, void *set) {
    return !g_hash_table_contains(set, function);
}

static int compare_scores(const void *left, const void *right) {
    const Candidate *a = left, *b = right;

    return (a->score < b->score) - (a->score > b->score);
}

GPtrArray *pfx_choose_units(const GPtrArray *functions, GHashTable *inlined,
                            const Pfx__Compile *request, double cpu_seconds) {
    g_autoptr(GArray) ranking = g_array_new(FALSE, FALSE, sizeof(Candidate));
    g_autoptr(GHashTable) cheap = g_hash_table_new(NULL, NULL);
    GPtrArray *units = g_ptr_array_new();
    bool has_counted_unit = false;

    for (guint i = 0; i < functions->len; i++) {
        if (!can_be_counted(functions->pdata[i], inlined, request, cpu_seconds))
            continue;
        g_array_append_vals(ranking, &(Candidate){ functions->pdata[i], 0 }, 1);
        if (is_cheap(functions->pdata[i], cpu_seconds))
            g_hash_table_add(cheap, functions->pdata[i]);
    }
    for (guint i = 0; i < ranking->len; i++) {
        Candidate *candidate = &g_array_index(ranking, Candidate, i);

        candidate->score =
            g_hash_table_contains(cheap, candidate->function)
                ? pfx_cost_with_callees(candidate->function, pfx_own_work, is_outside, cheap)
                : -rate_of(candidate->function, cpu_seconds);
    }
    g_array_sort(ranking, compare_scores);
    for (guint i = 0; i < ranking->len && units->len < PFX_MAX_UNITS; i++) {
        PfxFunction *function = g_array_index(ranking, Candidate, i).function;

        if (has_counted_unit && !g_hash_table_contains(cheap, function))
            break;
        g_ptr_array_add(units, function);
        has_counted_unit |= function->value_scale > 0;
    }
    return units;
}
