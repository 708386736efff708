/* Looks for a binary's separate debug file where GDB does, inside the process's root and with its
 * owner's rights. */
#pragma once

#include "daemon/process.h"

typedef struct {
    int root;
    uid_t owner;
    unsigned tried;
} PfxDebugSearch;

PfxDebugSearch pfx_debug_search_begin(const PfxProcess *process); /* It may end afterwards. */
void pfx_debug_search_clear(PfxDebugSearch *search);

/* The next file that might be it, or NULL. */
PfxFile *pfx_debug_search_next(PfxDebugSearch *search, const PfxFile *binary,
                               const Pfx__Inspection *inspection);
