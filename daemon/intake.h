/* Takes what a session's sampler has gathered into batches. */
#pragma once

#include "daemon/session.h"

void pfx_drain_session(PfxSession *session);
void pfx_note_unseen_changes(PfxSession *session); /* Any process may have mapped new code. */

/* Afterwards the recorder has every sample so far, and knows even of a program that only slept. */
void pfx_catch_up(PfxDaemon *daemon);

PfxBatch *pfx_process_batch(const PfxProcess *process);
