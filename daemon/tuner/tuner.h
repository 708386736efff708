/* The policy for one process that accepts code: when to count, to optimise, and what to keep. */
#pragma once

#include "daemon/connection.h"
#include "daemon/session.h"

/* Takes over the connection's messages, and is process->tuner until it closes. */
void pfx_tuner_start(PfxProcess *process, PfxConnection *connection, const Pfx__Hello *hello);
void pfx_tuner_stop(PfxTuner *tuner);

/* Stops, and tells the process not to come back. */
void pfx_tuner_dismiss(PfxTuner *tuner);

void pfx_tuner_sample(PfxTuner *tuner, const PfxStackFrame *frame, uint64_t cpu_ns);
void pfx_tuner_tick(PfxTuner *tuner);

bool pfx_tuner_is_counting(const PfxTuner *tuner); /* Accepts NULL. */

/* A few words for `status`; the process need not have a tuner. */
const char *pfx_tuner_activity(const PfxProcess *process);
