#pragma once

#include "daemon/process.h"
#include "daemon/sampler/sampler.h"

/* Opens one sampler on every thread of @process and of its descendants, which it adds to
 * @descendants. It leaves out other users' processes, those whose pid is in @taken, and all that
 * descend from either. With @from_exec there are none: a command's story begins at its exec. */
PfxSampler *pfx_sample_family(PfxProcess *process, GHashTable *taken, bool from_exec,
                              GPtrArray *descendants, GError **error);
