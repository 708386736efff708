#include "profile/counts.h"

void pfx_counts_add_value(Pfx__FunctionCounts *total, uint32_t site, uint64_t value,
                          uint64_t count) {
    for (size_t i = 0; i < total->n_values; i++)
        if (total->values[i]->site == site && total->values[i]->value == value) {
            total->values[i]->count += count;
            return;
        }
    Pfx__ValueCount *added = pfx_message_new(&pfx__value_count__descriptor);
    added->site = site;
    added->value = value;
    added->count = count;
    total->values = g_renew(Pfx__ValueCount *, total->values, total->n_values + 1);
    total->values[total->n_values++] = added;
}

bool pfx_counts_add(Pfx__FunctionCounts *total, const Pfx__FunctionCounts *more) {
    if (total->hash != more->hash ||
        (total->n_counts && more->n_counts && total->n_counts != more->n_counts))
        return false;
    if (!total->n_counts && more->n_counts) {
        total->counts = g_new0(uint64_t, more->n_counts);
        total->n_counts = more->n_counts;
    }
    total->exposure_ns += more->exposure_ns;
    for (size_t i = 0; i < more->n_counts; i++)
        total->counts[i] += more->counts[i];
    for (size_t i = 0; i < more->n_values; i++)
        pfx_counts_add_value(total, more->values[i]->site, more->values[i]->value,
                             more->values[i]->count);
    return true;
}

GHashTable *pfx_counts_table_new(void) {
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, pfx_message_free);
}

void pfx_counts_table_add(GHashTable *table, const Pfx__FunctionCounts *more) {
    Pfx__FunctionCounts *total = g_hash_table_lookup(table, &more->function);

    if (total && pfx_counts_add(total, more))
        return;
    total = pfx_message_copy(more);
    g_hash_table_replace(table, &total->function, total);
}
