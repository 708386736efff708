/* How much a function does, in executed IR instructions. */
#pragma once

#include "jit/catalog.h"

double pfx_own_work(const PfxFunction *function);

typedef double PfxCost(const PfxFunction *function);
typedef bool PfxFunctionTest(const PfxFunction *function, void *data);

/* The @cost of @function, plus its share of that of the callees that pass @is_part, and of theirs.
 */
double pfx_cost_with_callees(const PfxFunction *function, PfxCost *cost, PfxFunctionTest *is_part,
                             void *data);

/* Whether calls of it may bypass its entry in the binary, which has @inlined these names. */
bool pfx_is_hidden(const PfxFunction *function, GHashTable *inlined);
