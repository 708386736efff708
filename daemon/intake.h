/* Takes what a session's sampler has gathered into batches, and sets the rate of sampling. */
#pragma once

#include "daemon/session.h"

void pfx_drain_session(PfxSession *session);
void pfx_settle_rate(PfxSession *session);

/* Afterwards the recorder has every sample so far, and knows even of a program that only slept. */
void pfx_catch_up(PfxDaemon *daemon);

PfxBatch *pfx_process_batch(const PfxProcess *process);
