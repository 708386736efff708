#include "jit/work.h"

enum { MAX_DEPTH = 16 };

typedef struct {
    PfxCost *cost;
    PfxFunctionTest *is_part;
    void *data;
    GHashTable *total_of; /* It is 0 while being summed, which cuts recursion short. */
} Summing;

double pfx_own_work(const PfxFunction *function) {
    double total = 0;

    for (uint32_t i = 0; function->counts && i < function->graph->block_count; i++)
        total += function->counts[i] * function->graph->blocks[i].operations[PFX_OP_ANY];
    return total;
}

static double sum(const Summing *summing, const PfxFunction *function, int depth) {
    double *known = g_hash_table_lookup(summing->total_of, function);

    if (known)
        return *known;
    g_hash_table_insert(summing->total_of, (void *)function, known = g_new0(double, 1));
    double total = summing->cost(function);
    for (guint i = 0; function->counts && depth < MAX_DEPTH && i < function->calls->len; i++) {
        PfxCall call = g_array_index(function->calls, PfxCall, i);
        const PfxFunction *callee = call.callee->function;
        double calls = function->counts[call.block];

        if (calls > 0 && callee && callee->counts && summing->is_part(callee, summing->data))
            total += sum(summing, callee, depth + 1) * calls / MAX(callee->counts[0], calls);
    }
    return *known = total;
}

double pfx_cost_with_callees(const PfxFunction *function, PfxCost *cost, PfxFunctionTest *is_part,
                             void *data) {
    g_autoptr(GHashTable) total_of = g_hash_table_new_full(NULL, NULL, NULL, g_free);

    return sum(&(Summing){ cost, is_part, data, total_of }, function, 0);
}

bool pfx_is_hidden(const PfxFunction *function, GHashTable *inlined) {
    return !pfx_function_entry(function) || !function->source_name ||
           g_hash_table_contains(inlined, function->source_name);
}
