/* Each function's share of a binary's CPU time, smoothed exponentially. */
#pragma once

#include "common/common.h"

typedef enum { PFX_FOR_COUNTING, PFX_FOR_OPTIMISING, PFX_PURPOSES } PfxPurpose;

typedef struct PfxHotspots PfxHotspots;

PfxHotspots *pfx_hotspots_new(Pfx__Symbol *const *symbols, size_t count);
void pfx_hotspots_free(PfxHotspots *hotspots);

/* @offset is in the binary's file, or UINT64_MAX for a sample in code generated from it. */
void pfx_hotspots_add(PfxHotspots *hotspots, uint64_t offset, uint64_t cpu_ns);

/* Folds in the samples since the last call. Old ones fade with the CPU time that follows, not with
 * the clock, so an idle program forgets nothing.
 *
 * Where kept code takes over from a function, the claim on it shrinks with its share. If the
 * original then runs again, new callers have reached it. */
void pfx_hotspots_update(PfxHotspots *hotspots, bool has_kept_code);

/* The total share of the hot functions that were not yet claimed for @purpose. */
double pfx_hotspots_unclaimed(const PfxHotspots *hotspots, PfxPurpose purpose);

/* Claims the hot functions, and lists their offsets in @request. */
void pfx_hotspots_claim(PfxHotspots *hotspots, PfxPurpose purpose, Pfx__Compile *request);
void pfx_hotspots_claim_one(PfxHotspots *hotspots, PfxPurpose purpose, uint64_t offset);
void pfx_hotspots_release(PfxHotspots *hotspots, PfxPurpose purpose);
