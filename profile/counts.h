#pragma once

#include "common/common.h"

/* Adds @more to the heap message @total. Returns false, and changes nothing, if the two describe
 * different graphs. */
bool pfx_counts_add(Pfx__FunctionCounts *total, const Pfx__FunctionCounts *more);

/* The same for a value on its own. */
void pfx_counts_add_value(Pfx__FunctionCounts *total, uint32_t site, uint64_t value,
                          uint64_t count);

/* Totals by function id. */
GHashTable *pfx_counts_table_new(void);
void pfx_counts_table_add(GHashTable *table, const Pfx__FunctionCounts *more);
