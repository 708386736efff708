/* How fast a session is sampled, and when its sampler rests. */
#pragma once

#include "daemon/family.h"

typedef struct {
    uint64_t period_ns; /* The CPU time that a sample stands for. */
    uint64_t samples;   /* Since the period was last considered. */

    /* The sampler is open for one part in @speed_up of each cycle, and is that much faster. */
    unsigned speed_up;
    uint64_t cycle_ns, opened_ns, child_born_ns;
    uint64_t sampled_ns, looked_ns; /* Since, and when, the context switches were last counted. */
    uv_timer_t *timer;
} PfxPace;

/* Opens the first sampler of a session that is to hold @first, and says in @found whom it covers.
 */
bool pfx_pace_start(PfxSession *session, PfxProcess *first, unsigned flags, PfxRelatives *found,
                    GError **error);
void pfx_pace_update(PfxSession *session);
void pfx_pace_stop(PfxSession *session);
