/* Chooses the functions whose calls measure work in a trial. */
#pragma once

#include "jit/catalog.h"

/* Up to PFX_MAX_UNITS of @functions, whose counts cover @cpu_seconds. The binary has @inlined
 * these names. */
GPtrArray *pfx_choose_units(const GPtrArray *functions, GHashTable *inlined,
                            const Pfx__Compile *request, double cpu_seconds);
