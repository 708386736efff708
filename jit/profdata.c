#include "jit/profdata.h"

#include "proto/layout.h"

#include <math.h>

enum { MAX_VALUES_PER_SITE = 255 }; /* The format's limit. */

static int compare_by_count(const void *left, const void *right) {
    const PfxSeenValue *a = left, *b = right;

    return a->count != b->count ? pfx_compare_u64(&b->count, &a->count) : pfx_compare_u64(a, b);
}

/* A target outside the IR keeps its count under no name, so that others do not seem dominant. */
static uint64_t target_name_hash(const PfxCatalog *catalog, uint64_t address) {
    const PfxFunction *target = pfx_catalog_function_at(catalog, address);

    return target && target->graph->name ? pfx_llvm_profile_name_hash(target->graph->name) : 0;
}

static void add_value(GArray *values, uint64_t value, uint64_t count) {
    for (guint i = 0; i < values->len; i++)
        if (g_array_index(values, PfxSeenValue, i).value == value) {
            g_array_index(values, PfxSeenValue, i).count += count;
            return;
        }
    g_array_append_vals(values, &(PfxSeenValue){ value, count }, 1);
}

static void add_site(PfxProfdata *profdata, const PfxCatalog *catalog, const PfxFunction *function,
                     uint32_t site, PfxSizes sizes) {
    PfxSiteKind kind = g_array_index(function->graph->sites, PfxSiteKind, site);
    g_autoptr(GArray) values = g_array_new(FALSE, FALSE, sizeof(PfxSeenValue));

    for (size_t i = 0; function->value_scale > 0 && i < function->bursts->n_values; i++) {
        const Pfx__ValueCount *seen = function->bursts->values[i];

        if (seen->site == site)
            add_value(values,
                      kind == PFX_SITE_CALL      ? target_name_hash(catalog, seen->value)
                      : sizes == PFX_CLANG_SIZES ? pfx_size_bucket(seen->value)
                                                 : seen->value,
                      (uint64_t)((double)seen->count * function->value_scale));
    }
    g_array_sort(values, compare_by_count);
    pfx_llvm_profdata_add_site(profdata, kind, (const uint64_t *)values->data,
                               MIN(values->len, MAX_VALUES_PER_SITE));
}

void pfx_profdata_add_catalog(PfxProfdata *profdata, const PfxCatalog *catalog, PfxSizes sizes) {
    for (guint i = 0; i < catalog->functions->len; i++) {
        const PfxFunction *function = catalog->functions->pdata[i];
        const PfxGraph *graph = function->graph;

        if (!function->counts || !graph->name)
            continue;
        g_autofree uint64_t *counters = g_new(uint64_t, graph->counters->len);
        for (guint j = 0; j < graph->counters->len; j++) {
            PfxCounter counter = g_array_index(graph->counters, PfxCounter, j);
            size_t index = counter.select < 0 ? counter.block : graph->block_count + counter.select;

            counters[j] = llround(function->counts[index]);
        }
        pfx_llvm_profdata_add(profdata, graph->name, graph->hash, counters, graph->counters->len);
        for (guint site = 0; site < graph->sites->len; site++)
            add_site(profdata, catalog, function, site, sizes);
    }
}
