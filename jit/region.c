#include "jit/region.h"

#include "binary/inline_stacks.h"
#include "proto/layout.h"

/* In IR instructions. They bound the time that a compile takes. */
enum { MAX_REGION = 250000, UNSAMPLED_BUDGET = 20000, SMALL_FUNCTION = 60 };
static const double COVERED_SHARE = 0.998;

/* Calls per CPU second. Fewer are too coarse for a slice; more make not inlining them costly. */
static const double MIN_UNIT_RATE = 20, BEST_UNIT_RATE = 2e5, MAX_UNIT_RATE = 3e7;
enum { UNIT_RECURSION_DEPTH = 3 };

typedef struct {
    PfxFunction *function;
    double key;
} Ranked;

static PfxRegion *region_new(void) {
    PfxRegion *region = g_new(PfxRegion, 1);

    *region = (PfxRegion){ g_ptr_array_new(),
                           g_hash_table_new(NULL, NULL),
                           g_hash_table_new(NULL, NULL),
                           g_ptr_array_new(),
                           g_ptr_array_new(),
                           0 };
    return region;
}

void pfx_region_free(PfxRegion *region) {
    g_ptr_array_unref(region->functions);
    g_hash_table_unref(region->members);
    g_hash_table_unref(region->entries);
    g_ptr_array_unref(region->units);
    g_ptr_array_unref(region->skipped);
    g_free(region);
}

bool pfx_region_has(const PfxRegion *region, const PfxFunction *function) {
    return g_hash_table_contains(region->members, function);
}

static void add(PfxRegion *region, PfxFunction *function) {
    if (!function || function->blocker || !g_hash_table_add(region->members, function))
        return;
    g_ptr_array_add(region->functions, function);
    region->instructions += function->graph->instruction_count;
    for (guint i = 0; i < function->needs->len; i++)
        add(region, ((PfxSymbol *)function->needs->pdata[i])->function);
}

static void add_if_hot(PfxRegion *region, PfxFunction *function) {
    if (function->blocker &&
        (function->symbol->is_emitted || !pfx_symbol_has_address(function->symbol)))
        g_ptr_array_add(region->skipped, function);
    else if (region->instructions < MAX_REGION)
        add(region, function);
}

static int compare_descending(const void *left, const void *right) {
    const Ranked *a = left, *b = right;

    return (a->key < b->key) - (a->key > b->key);
}

static double executed_instructions(const PfxFunction *function) {
    double total = 0;

    for (uint32_t i = 0; function->counts && i < function->graph->block_count; i++)
        total += function->counts[i] * function->graph->blocks[i].operations[PFX_OP_ANY];
    return total;
}

static GArray *rank_by_work(const PfxCatalog *catalog, double *total) {
    GArray *ranking = g_array_new(FALSE, FALSE, sizeof(Ranked));

    *total = 0;
    for (guint i = 0; i < catalog->functions->len; i++) {
        PfxFunction *function = catalog->functions->pdata[i];
        Ranked ranked = { function, executed_instructions(function) };

        *total += ranked.key;
        if (function->is_hot || function->value_scale > 0)
            g_array_append_val(ranking, ranked);
    }
    g_array_sort(ranking, compare_descending);
    return ranking;
}

/* Adds the callees, and theirs, of at most @max_size instructions until the region has @limit. */
static void add_callees(PfxRegion *region, const PfxCatalog *catalog, bool seen_only,
                        uint32_t max_size, size_t limit) {
    for (guint i = 0; i < region->functions->len && region->instructions < limit; i++) {
        const PfxFunction *caller = region->functions->pdata[i];
        bool is_counted = caller->value_scale > 0;

        for (guint j = 0; j < caller->calls->len; j++) {
            PfxCall call = g_array_index(caller->calls, PfxCall, j);
            PfxFunction *callee = call.callee->function;
            bool runs = caller->counts && caller->counts[call.block] > 0;

            if (callee && callee->graph->instruction_count <= max_size &&
                (runs || (!seen_only && !is_counted)) && region->instructions < limit)
                add(region, callee);
        }
        for (size_t j = 0; is_counted && j < caller->bursts->n_values; j++) {
            PfxFunction *target =
                pfx_catalog_function_at(catalog, caller->bursts->values[j]->value);

            if (target && target->graph->instruction_count <= max_size)
                add(region, target);
        }
    }
}

static bool calls_into(const PfxFunction *caller, GHashTable *callees) {
    for (guint i = 0; i < caller->calls->len; i++)
        if (g_hash_table_contains(callees,
                                  g_array_index(caller->calls, PfxCall, i).callee->function))
            return true;
    return false;
}

/* A thin caller gets few samples, yet its calls are what there is to inline. A small program is
 * simply counted whole, which finds the callers through pointers too. */
static void add_callers(PfxRegion *region, const PfxCatalog *catalog, size_t limit) {
    g_autoptr(GHashTable) hot = g_hash_table_new(NULL, NULL);
    size_t whole_program = 0;

    for (guint i = 0; i < catalog->functions->len; i++) {
        PfxFunction *function = catalog->functions->pdata[i];

        whole_program += function->graph->instruction_count;
        if (function->is_hot)
            g_hash_table_add(hot, function);
    }
    for (guint i = 0; i < catalog->functions->len && region->instructions < limit; i++) {
        PfxFunction *function = catalog->functions->pdata[i];

        if (whole_program <= limit ||
            (function->graph->instruction_count <= SMALL_FUNCTION && calls_into(function, hot)))
            add(region, function);
    }
}

static void enter_everywhere(PfxRegion *region) {
    for (guint i = 0; i < region->functions->len; i++)
        if (pfx_function_entry(region->functions->pdata[i]))
            g_hash_table_add(region->entries, region->functions->pdata[i]);
}

PfxRegion *pfx_region_to_count(const PfxCatalog *catalog) {
    PfxRegion *region = region_new();
    double total;
    g_autoptr(GArray) ranking = rank_by_work(catalog, &total);

    for (guint i = 0; i < ranking->len; i++)
        add_if_hot(region, g_array_index(ranking, Ranked, i).function);
    size_t limit = MIN(region->instructions + UNSAMPLED_BUDGET, MAX_REGION);
    add_callees(region, catalog, true, SMALL_FUNCTION, limit);
    add_callees(region, catalog, true, UINT32_MAX, limit);
    add_callees(region, catalog, false, SMALL_FUNCTION, limit);
    add_callers(region, catalog, limit);
    enter_everywhere(region);
    return region;
}

PfxRegion *pfx_region_whole(const PfxCatalog *catalog) {
    PfxRegion *region = region_new();
    double total;
    g_autoptr(GArray) ranking = rank_by_work(catalog, &total);

    for (guint i = 0; i < ranking->len && region->instructions < MAX_REGION; i++)
        add(region, g_array_index(ranking, Ranked, i).function);
    for (guint i = 0; i < catalog->functions->len; i++)
        add_if_hot(region, catalog->functions->pdata[i]);
    enter_everywhere(region);
    return region;
}

/* A function whose counted calls all come from inside the region needs no entry, which leaves
 * the optimiser free to inline it everywhere and drop it. */
static void choose_entries(PfxRegion *region) {
    g_autoptr(GHashTable) inside = g_hash_table_new_full(NULL, NULL, NULL, g_free);

    for (guint i = 0; i < region->functions->len; i++)
        g_hash_table_insert(inside, region->functions->pdata[i], g_new0(double, 1));
    for (guint i = 0; i < region->functions->len; i++) {
        const PfxFunction *caller = region->functions->pdata[i];

        for (guint j = 0; caller->value_scale > 0 && j < caller->calls->len; j++) {
            PfxCall call = g_array_index(caller->calls, PfxCall, j);
            double *calls = g_hash_table_lookup(inside, call.callee->function);

            if (calls && call.callee->function != caller)
                *calls += caller->counts[call.block];
        }
    }
    for (guint i = 0; i < region->functions->len; i++) {
        PfxFunction *function = region->functions->pdata[i];
        const double *calls = g_hash_table_lookup(inside, function);

        if (pfx_function_entry(function) && function->counts &&
            (function->value_scale == 0 || *calls < 0.98 * function->counts[0]))
            g_hash_table_add(region->entries, function);
    }
}

static bool reaches(const PfxFunction *from, const PfxFunction *target, int depth) {
    for (guint i = 0; i < from->calls->len; i++) {
        const PfxFunction *callee = g_array_index(from->calls, PfxCall, i).callee->function;

        if (callee == target || (callee && depth > 1 && reaches(callee, target, depth - 1)))
            return true;
    }
    return false;
}

/* Every call of a unit must cross its entry in both versions. New code is built that way; the
 * original must not have inlined it, merged its calls or turned its recursion into a loop. */
static void choose_units(PfxRegion *region, PfxBinary *binary, const Pfx__Compile *request,
                         double cpu_seconds) {
    g_autoptr(GHashTable) inlined = pfx_inlined_functions(binary);
    g_autoptr(GHashTable) excluded = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GArray) ranking = g_array_new(FALSE, FALSE, sizeof(Ranked));
    bool has_counted_unit = false;

    for (size_t i = 0; i < request->n_not_units; i++)
        g_hash_table_add(excluded, &request->not_units[i]);
    for (guint i = 0; i < region->functions->len; i++) {
        PfxFunction *function = region->functions->pdata[i];
        double rate = function->counts ? function->counts[0] / cpu_seconds : 0;
        Ranked ranked = { function, rate <= BEST_UNIT_RATE ? rate : BEST_UNIT_RATE / rate };

        /* Samples suggest calls even of a function that bursts never saw entered, such as main. */
        if (function->bursts && function->value_scale == 0)
            continue;
        if (rate >= MIN_UNIT_RATE && rate <= MAX_UNIT_RATE && pfx_function_entry(function) &&
            !function->is_pure && function->source_name &&
            !g_hash_table_contains(inlined, function->source_name) &&
            !g_hash_table_contains(excluded, &function->id))
            g_array_append_val(ranking, ranked);
    }
    g_array_sort(ranking, compare_descending);
    for (guint i = 0; i < ranking->len && region->units->len < PFX_MAX_UNITS; i++) {
        const Ranked *ranked = &g_array_index(ranking, Ranked, i);
        bool is_costly = ranked->key < 1;

        if (is_costly && has_counted_unit)
            break;
        if (reaches(ranked->function, ranked->function, UNIT_RECURSION_DEPTH))
            continue;
        g_ptr_array_add(region->units, ranked->function);
        g_hash_table_add(region->entries, ranked->function);
        has_counted_unit |= ranked->function->value_scale > 0;
    }
}

PfxRegion *pfx_region_to_optimise(const PfxCatalog *catalog, PfxBinary *binary,
                                  const Pfx__Compile *request, double cpu_seconds) {
    PfxRegion *region = region_new();
    double total, covered = 0;
    g_autoptr(GArray) ranking = rank_by_work(catalog, &total);

    for (guint i = 0; i < ranking->len; i++) {
        const Ranked *ranked = &g_array_index(ranking, Ranked, i);

        /* A hot function with little work of its own may be the only way into the rest. */
        if (covered <= COVERED_SHARE * total || ranked->function->is_hot)
            add_if_hot(region, ranked->function);
        covered += ranked->key;
    }
    add_callees(region, catalog, true, SMALL_FUNCTION, MAX_REGION);
    choose_entries(region);
    if (!request->marks_progress)
        choose_units(region, binary, request, cpu_seconds);
    return region;
}
