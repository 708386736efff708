/* The daemon's end of the connection to a process that accepts code. Counted with g_rc_box. */
#pragma once

#include "daemon/connection.h"
#include "daemon/session.h"

/* Called once per command. On a closed connection the outcome is an error. */
typedef void PfxOutcomeHandler(const Pfx__Outcome *outcome, void *data);

struct PfxAgent {
    PfxProcess *process; /* NULL once the connection has closed. */
    PfxConnection *connection;
    Pfx__Hello *hello;
    GPtrArray *members;    /* PfxMember, one for each of its binaries that can be recompiled. */
    GHashTable *explained; /* The files whose lack of IR has been noted. */
    bool knows_all_files;  /* All have been inspected. */
    bool marks_progress;
    bool is_busy;     /* With a command or a load; it takes one at a time. */
    bool is_confined; /* By a new seccomp filter. Even a message would make it call the kernel. */
    bool is_waiting;  /* Before main(), for forced swaps. */

    PfxOutcomeHandler *handle;
    void *data;
    void (*on_closed)(PfxAgent *agent);
};

/* Takes over the connection's messages. The agent lasts until that closes. */
PfxAgent *pfx_agent_new(PfxProcess *process, PfxConnection *connection, const Pfx__Hello *hello,
                        void (*on_closed)(PfxAgent *agent));
void pfx_agent_unref(PfxAgent *agent);

bool pfx_agent_is_free(const PfxAgent *agent);
void pfx_agent_check_confinement(PfxAgent *agent);

void pfx_agent_command(PfxAgent *agent, Pfx__Envelope__BodyCase kind, void *command,
                       const PfxFds *fds, PfxOutcomeHandler *handle, void *data);

/* Sends an empty message that has no answer: cancel, proceed or dismiss. */
void pfx_agent_signal(PfxAgent *agent, Pfx__Envelope__BodyCase kind);
