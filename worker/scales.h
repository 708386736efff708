/* Each function's estimate has a scale of its own. Calls tie those scales together. */
#pragma once

#include "jit/catalog.h"

/* Scales the counts of @functions, which all have samples, so that each is entered about as often
 * as the others call it. What rests on few samples gives way most. */
void pfx_reconcile_scales(const GPtrArray *functions);
