#include "jit/region.h"

#include "binary/inline_stacks.h"
#include "jit/units.h"
#include "jit/waiting.h"
#include "jit/work.h"

/* In IR instructions. They bound the time that a compile takes. */
enum { MAX_REGION = 250000, UNSAMPLED_BUDGET = 20000, SMALL_FUNCTION = 60 };
static const double COVERED_SHARE = 0.998;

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

static GArray *rank_by_work(const PfxCatalog *catalog, double *total) {
    GArray *ranking = g_array_new(FALSE, FALSE, sizeof(Ranked));

    *total = 0;
    for (guint i = 0; i < catalog->functions->len; i++) {
        PfxFunction *function = catalog->functions->pdata[i];
        Ranked ranked = { function, pfx_own_work(function) };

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

static void add_units(PfxRegion *region, GHashTable *inlined, const Pfx__Compile *request,
                      double cpu_seconds) {
    g_ptr_array_extend_and_steal(
        region->units, pfx_choose_units(region->functions, inlined, request, cpu_seconds));
    for (guint i = 0; i < region->units->len; i++)
        g_hash_table_add(region->entries, region->units->pdata[i]);
}

static void skip_waiting(PfxRegion *region, GArray *ranking, GHashTable *inlined) {
    for (guint i = ranking->len; i-- > 0;) {
        PfxFunction *function = g_array_index(ranking, Ranked, i).function;

        if (function->blocker || !pfx_mostly_waits(function, inlined))
            continue;
        function->blocker = "it mostly waits for I/O";
        g_ptr_array_add(region->skipped, function);
        g_array_remove_index(ranking, i);
    }
}

PfxRegion *pfx_region_to_optimise(const PfxCatalog *catalog, PfxBinary *binary,
                                  const Pfx__Compile *request, double cpu_seconds) {
    PfxRegion *region = region_new();
    double total, covered = 0;
    g_autoptr(GArray) ranking = rank_by_work(catalog, &total);
    g_autoptr(GHashTable) inlined = pfx_inlined_functions(binary);

    skip_waiting(region, ranking, inlined);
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
        add_units(region, inlined, request, cpu_seconds);
    return region;
}
