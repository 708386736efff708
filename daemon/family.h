#pragma once

#include "daemon/process.h"
#include "daemon/sampler/sampler.h"

typedef struct {
    GPtrArray *processes;
    GHashTable *taken; /* Pids that some session has, whose descendants are that session's too. */
    uint64_t period_ns;
    bool from_exec; /* Then there are no descendants: a command's story begins at its exec. */
} PfxFamily;

typedef struct {
    GPtrArray *descendants; /* Owns them. */
    GArray *threads;
} PfxRelatives;

void pfx_relatives_clear(PfxRelatives *relatives);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PfxRelatives, pfx_relatives_clear)

/* Opens one sampler on every thread of the processes and of their descendants with the same
 * owner, and says in @found which those are. */
PfxSampler *pfx_sample_family(const PfxFamily *family, PfxRelatives *found, GError **error);
