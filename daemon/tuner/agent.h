/* The daemon's end of the connection to a process that accepts code. Counted with g_rc_box. */
#pragma once

#include "daemon/connection.h"
#include "daemon/session.h"

typedef struct {
    PfxProcess *process; /* NULL once the connection has closed. */
    PfxConnection *connection;
    PfxFile *executable;
    bool marks_progress;
    void *build; /* The one under way, or NULL. */
    GQueue pending;
    void (*on_closed)(void *data);
    void *data;
} PfxAgent;

/* Called once per command, in order. On a closed connection the outcome is an error. */
typedef void PfxOutcomeHandler(const Pfx__Outcome *outcome, void *data);

PfxAgent *pfx_agent_new(PfxProcess *process, PfxConnection *connection, PfxFile *executable,
                        void (*on_closed)(void *data), void *data);
void pfx_agent_unref(PfxAgent *agent);

void pfx_agent_command(PfxAgent *agent, Pfx__Envelope__BodyCase kind, void *command,
                       const PfxFds *fds, PfxOutcomeHandler *handle, void *data);
