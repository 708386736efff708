#pragma once

#include "daemon/process.h"
#include "daemon/sampler/sampler.h"

typedef struct {
    GPtrArray *processes;
    GHashTable *taken; /* Pids that some session has, whose descendants are that session's too. */
    uint64_t period_ns;
    bool from_exec; /* Then there are no descendants: a command's story begins at its exec. */
} PfxFamily;

/* Opens one sampler on every thread of the processes and of their descendants with the same
 * owner. Sets @descendants to an array that owns those. */
PfxSampler *pfx_sample_family(const PfxFamily *family, GPtrArray **descendants, GError **error);
