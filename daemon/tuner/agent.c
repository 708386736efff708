#include "daemon/tuner/agent.h"

typedef struct {
    PfxOutcomeHandler *handle;
    void *data;
} Pending;

static void fail(PfxOutcomeHandler *handle, void *data, const char *reason) {
    Pfx__Outcome outcome = PFX__OUTCOME__INIT;

    outcome.error = (char *)reason;
    handle(&outcome, data);
}

static void on_closed(PfxAgent *agent) {
    g_rc_box_acquire(agent);
    agent->on_closed(agent->data);
    agent->process = NULL;
    for (Pending *pending; (pending = g_queue_pop_head(&agent->pending)); g_free(pending))
        fail(pending->handle, pending->data, "the process has gone");
    pfx_agent_unref(agent);
}

static void on_message(PfxConnection *connection, Pfx__Envelope *owned) {
    g_autoptr(Pfx__Envelope) envelope = owned;
    PfxAgent *agent = connection->data;

    if (!envelope) {
        on_closed(agent);
    } else if (envelope->body_case != PFX__ENVELOPE__BODY_OUTCOME ||
               g_queue_is_empty(&agent->pending)) {
        pfx_connection_close(connection);
    } else {
        g_autofree Pending *pending = g_queue_pop_head(&agent->pending);

        agent->marks_progress = envelope->outcome->marks_progress;
        pending->handle(envelope->outcome, pending->data);
    }
}

PfxAgent *pfx_agent_new(PfxProcess *process, PfxConnection *connection, PfxFile *executable,
                        void (*closed)(void *data), void *data) {
    PfxAgent *agent = g_rc_box_new(PfxAgent);

    *agent = (PfxAgent){ process,
                         g_rc_box_acquire(connection),
                         pfx_file_ref(executable),
                         false,
                         NULL,
                         G_QUEUE_INIT,
                         closed,
                         data };
    connection->handle = on_message;
    connection->data = agent;
    return agent;
}

static void clear_agent(void *data) {
    PfxAgent *agent = data;

    g_rc_box_release(agent->connection);
    pfx_file_unref(agent->executable);
}

void pfx_agent_unref(PfxAgent *agent) {
    g_rc_box_release_full(agent, clear_agent);
}

void pfx_agent_command(PfxAgent *agent, Pfx__Envelope__BodyCase kind, void *command,
                       const PfxFds *fds, PfxOutcomeHandler *handle, void *data) {
    Pfx__Envelope envelope = PFX__ENVELOPE__INIT;

    if (!agent->process) {
        fail(handle, data, "the process has gone");
    } else if (pfx_process_has_own_seccomp(agent->process)) {
        fail(handle, data,
             "the process has a seccomp filter, which might kill it for patching itself");
    } else {
        envelope.body_case = kind;
        envelope.reserve = command; /* The bodies are a union of pointers. */
        g_queue_push_tail(&agent->pending, g_memdup2(&(Pending){ handle, data }, sizeof(Pending)));
        pfx_connection_send(agent->connection, &envelope, fds);
    }
}
