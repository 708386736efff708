#include "daemon/tuner/agent.h"

#include "proto/socket.h"

static void fail(PfxOutcomeHandler *handle, void *data, const char *reason) {
    Pfx__Outcome outcome = PFX__OUTCOME__INIT;

    outcome.error = (char *)reason;
    handle(&outcome, data);
}

static void on_message(PfxConnection *connection, Pfx__Envelope *owned) {
    g_autoptr(Pfx__Envelope) envelope = owned;
    PfxAgent *agent = connection->data;

    if (!envelope) {
        agent->on_closed(agent);
        agent->process = NULL;
        if (agent->handle)
            fail(agent->handle, agent->data, "the process has gone");
        pfx_agent_unref(agent);
    } else if (envelope->body_case != PFX__ENVELOPE__BODY_OUTCOME || !agent->handle) {
        pfx_connection_close(connection);
    } else {
        PfxOutcomeHandler *handle = agent->handle;

        agent->handle = NULL;
        agent->marks_progress = envelope->outcome->marks_progress;
        handle(envelope->outcome, agent->data);
    }
}

PfxAgent *pfx_agent_new(PfxProcess *process, PfxConnection *connection, const Pfx__Hello *hello,
                        void (*on_closed)(PfxAgent *agent)) {
    PfxAgent *agent = g_rc_box_new(PfxAgent);

    *agent = (PfxAgent){ process,
                         g_rc_box_acquire(connection),
                         pfx_message_copy(hello),
                         g_ptr_array_new(),
                         g_hash_table_new(NULL, NULL),
                         .is_waiting = hello->swap != PFX__SWAP__SWAP_NONE,
                         .on_closed = on_closed };
    connection->handle = on_message;
    connection->data = agent;
    return agent;
}

static void clear_agent(void *data) {
    PfxAgent *agent = data;

    g_rc_box_release(agent->connection);
    pfx_message_free(agent->hello);
    g_ptr_array_unref(agent->members);
    g_hash_table_unref(agent->explained);
}

void pfx_agent_unref(PfxAgent *agent) {
    g_rc_box_release_full(agent, clear_agent);
}

bool pfx_agent_is_free(const PfxAgent *agent) {
    return agent->process && !agent->is_busy && !agent->is_confined;
}

void pfx_agent_check_confinement(PfxAgent *agent) {
    PfxProcess *process = agent->process;
    unsigned safe = agent->hello->seccomp_filters;

    if (agent->is_confined || pfx_thread_seccomp_filters(process->pid) <= safe)
        return;
    /* If the filter spared our thread, that must not stay as a way out of the sandbox. */
    if (pfx_process_fewest_seccomp_filters(process) <= safe)
        pfx_connection_signal(agent->connection, PFX__ENVELOPE__BODY_DISMISS);
    agent->is_confined = true;
    pfx_note_obstacle(process, agent->handle ? PFX_FILTERED
                                   ", and may stay in the code of a burst or trial"
                                             : PFX_FILTERED);
}

void pfx_agent_command(PfxAgent *agent, Pfx__Envelope__BodyCase kind, void *command,
                       const PfxFds *fds, PfxOutcomeHandler *handle, void *data) {
    Pfx__Envelope envelope = PFX__ENVELOPE__INIT;

    if (agent->process)
        pfx_agent_check_confinement(agent);
    if (!agent->process || agent->is_confined) {
        fail(handle, data, agent->process ? PFX_FILTERED : "the process has gone");
        return;
    }
    envelope.body_case = kind;
    envelope.reserve = command; /* The bodies are a union of pointers. */
    agent->handle = handle;
    agent->data = data;
    pfx_connection_send(agent->connection, &envelope, fds);
}

void pfx_agent_signal(PfxAgent *agent, Pfx__Envelope__BodyCase kind) {
    pfx_agent_check_confinement(agent);
    if (!agent->is_confined)
        pfx_connection_signal(agent->connection, kind);
}
