/* Finds the code whose time goes on I/O, which no compiler can speed up. */
#pragma once

#include "jit/catalog.h"

/* False for one that is the only way into code with real work, such as a callee that the binary
 * has @inlined. */
bool pfx_mostly_waits(const PfxFunction *function, GHashTable *inlined);
