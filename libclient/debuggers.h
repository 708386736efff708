/* Tells debuggers and profilers the names of generated functions. */
#pragma once

#include "libclient/client.h"

/* Through GDB's JIT interface, which core dumps keep too; with PROFIX_PERF_MAP, also in a file. */
void pfx_debuggers_announce(const Pfx__Image *image);

void pfx_debuggers_announce_inherited(void); /* Each process has a perf map of its own. */
