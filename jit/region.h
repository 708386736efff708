/* Chooses the functions that go into one image. */
#pragma once

#include "jit/catalog.h"

typedef struct {
    GPtrArray *functions; /* Closed under their needs. */
    GHashTable *members;
    GHashTable *entries; /* Members whose original entry will jump to the new code. */
    GPtrArray *units;    /* Entries whose calls measure work in a trial. */
    GPtrArray *skipped;  /* Hot functions with a blocker. */
    size_t instructions;
} PfxRegion;

/* For counting: what samples or earlier bursts saw running, and what is near it and cheap. */
PfxRegion *pfx_region_to_count(const PfxCatalog *catalog);

/* For forced swaps: what was seen running, then all else that fits. */
PfxRegion *pfx_region_whole(const PfxCatalog *catalog);

/* For optimising: what holds nearly all of the counts, which cover @cpu_seconds. */
PfxRegion *pfx_region_to_optimise(const PfxCatalog *catalog, PfxBinary *binary,
                                  const Pfx__Compile *request, double cpu_seconds);

void pfx_region_free(PfxRegion *region);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxRegion, pfx_region_free)

bool pfx_region_has(const PfxRegion *region, const PfxFunction *function);
