/* A process that accepts code: finds its binaries that can be recompiled, and their pools. */
#pragma once

#include "daemon/connection.h"
#include "daemon/session.h"

/* Takes over the connection's messages, and sets process->agent until it closes. */
void pfx_tuner_start(PfxProcess *process, PfxConnection *connection, const Pfx__Hello *hello);
void pfx_tuner_stop(PfxAgent *agent);

void pfx_tuner_note_exit(const PfxProcess *process); /* It may have inherited code, and no agent. */

/* Stops, and tells the process not to come back. */
void pfx_tuner_dismiss(PfxAgent *agent);

void pfx_tuner_sample(PfxAgent *agent, const PfxStackFrame *frame, uint64_t cpu_ns);
bool pfx_tuner_is_counting(const PfxAgent *agent); /* Accepts NULL. */

/* Follows the process's name, its libraries and its seccomp filters. */
void pfx_tuner_update(PfxAgent *agent);
void pfx_tuner_proceed_if_ready(PfxAgent *agent);

/* A few words for `status`; the process need not accept code. */
const char *pfx_tuner_activity(const PfxProcess *process);
