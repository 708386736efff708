#include "daemon/session.h"

#include "daemon/intake.h"
#include "daemon/recorder.h"
#include "daemon/tuner/tuner.h"

enum { MAX_ANCESTORS = 64, GRACE_MS = 1500 };

void pfx_refresh_process(PfxProcess *process) {
    process->refreshed_in_drain = process->session->drains;
    pfx_process_read_mappings(process, process->session->generated);
}

static void on_process_exit(uv_poll_t *watch, int status, int events);

PfxProcess *pfx_session_adopt(PfxSession *session, PfxProcess *process) {
    if (session->processes->len > 0)
        session->pace.child_born_ns = uv_hrtime();
    process->session = session;
    process->program = g_strdup(session->program);
    process->exit_watch = pfx_poll_new(process->pidfd, on_process_exit, process);
    g_ptr_array_add(session->processes, process);
    g_hash_table_insert(session->daemon->processes, &process->pid, process);
    pfx_refresh_process(process);
    return process;
}

void pfx_session_adopt_all(PfxSession *session, GPtrArray *processes) {
    while (processes->len > 0)
        pfx_session_adopt(session, g_ptr_array_steal_index_fast(processes, 0));
}

bool pfx_session_is_paused(const PfxSession *session) {
    for (guint i = 0; i < session->processes->len; i++)
        if (!((PfxProcess *)session->processes->pdata[i])->paused)
            return false;
    return true;
}

static void on_timer(uv_timer_t *timer) {
    PfxSession *session = timer->data;

    pfx_drain_session(session);
    pfx_pace_update(session);
    for (guint i = 0; i < session->processes->len; i++) {
        const PfxProcess *process = session->processes->pdata[i];

        if (process->agent)
            pfx_tuner_update(process->agent);
    }
}

void pfx_note_obstacle(const PfxProcess *process, const char *obstacle) {
    g_autofree char *sentence =
        g_strdup_printf("process %d is only sampled: %s", process->pid, obstacle);

    pfx_batch_note(pfx_process_batch(process), "", sentence);
}

static PfxSession *session_new(PfxDaemon *daemon, PfxProcess *first, unsigned flags,
                               PfxRelatives *found, GError **error) {
    g_autofree PfxSession *session = g_new(PfxSession, 1);

    *session = (PfxSession){ daemon, first->owner, .started = pfx_clock_ticks_now() };
    if (!pfx_pace_start(session, first, flags, found, error)) {
        g_prefix_error(error, "process %d: ", first->pid);
        return NULL;
    }
    session->processes = g_ptr_array_new();
    session->generated = g_ptr_array_new();
    session->nowhere = pfx_file_placeholder("[unmapped]");
    session->timer = pfx_timer_new(session);
    pfx_process_read_mappings(first, session->generated);
    session->program = pfx_process_file_name(first);
    uv_timer_start(session->timer, on_timer, PFX_DRAIN_INTERVAL_MS, PFX_DRAIN_INTERVAL_MS);
    g_ptr_array_add(daemon->sessions, session);
    return g_steal_pointer(&session);
}

static void remove_process(PfxProcess *process) {
    if (process->agent)
        pfx_tuner_stop(process->agent);
    g_hash_table_remove(process->session->daemon->processes, &process->pid);
    g_ptr_array_remove(process->session->processes, process);
    pfx_process_free(process);
}

static void end_grace(uv_timer_t *timer) {}

/* Ends the session once only detached processes are left. */
static void end_if_empty(PfxSession *session) {
    for (guint i = 0; i < session->processes->len; i++)
        if (!((PfxProcess *)session->processes->pdata[i])->detached)
            return;
    while (session->processes->len > 0)
        remove_process(session->processes->pdata[0]);
    pfx_recorder_flush(session->daemon->recorder);
    g_ptr_array_remove(session->daemon->sessions, session);
    if (!session->sampler)
        uv_timer_start(session->daemon->grace, end_grace, GRACE_MS, 0);
    pfx_pace_stop(session);
    pfx_handle_close(session->timer);
    g_ptr_array_unref(session->processes);
    g_ptr_array_unref(session->generated);
    pfx_file_unref(session->nowhere);
    g_free(session->program);
    g_free(session);
}

static void on_process_exit(uv_poll_t *watch, int status, int events) {
    PfxProcess *process = watch->data;
    PfxSession *session = process->session;

    pfx_tuner_note_exit(process);
    pfx_drain_session(session);
    if (!process->detached)
        pfx_process_batch(process); /* Even a run too short for a sample has a status. */
    remove_process(process);
    end_if_empty(session);
}

void pfx_detach_process(PfxProcess *process) {
    if (process->agent)
        pfx_tuner_dismiss(process->agent);
    process->detached = true;
    end_if_empty(process->session);
}

/* Events pass to children at fork, so a session covers the descendants born since it began. */
static PfxSession *covering_session(const PfxDaemon *daemon, pid_t pid, uid_t owner) {
    uint64_t start;
    pid_t parent;

    for (int i = 0; i < MAX_ANCESTORS && pfx_process_lineage(pid, &parent, &start);
         i++, pid = parent) {
        const PfxProcess *ancestor = g_hash_table_lookup(daemon->processes, &parent);

        if (ancestor)
            return ancestor->owner == owner && start >= ancestor->session->started
                       ? ancestor->session
                       : NULL;
    }
    return NULL;
}

PfxProcess *pfx_follow_process(PfxDaemon *daemon, pid_t pid, uid_t owner, unsigned flags,
                               GError **error) {
    bool own_session = flags & PFX_OWN_SESSION;
    PfxProcess *known = g_hash_table_lookup(daemon->processes, &pid);
    /* What root started stays root's, though it has given root up. */
    if (!own_session && (known ? known->owner == 0 : covering_session(daemon, pid, 0) != NULL))
        owner = 0;
    g_autoptr(PfxProcess) process = pfx_process_open(pid, owner, error);
    if (!process)
        return NULL;
    if (known && !own_session)
        return known;
    PfxSession *session = own_session ? NULL : covering_session(daemon, pid, owner);
    if (session)
        return pfx_session_adopt(session, g_steal_pointer(&process));

    if (known) /* Now, or its session might take in the relatives that the new one finds. */
        pfx_drain_session(known->session);
    g_auto(PfxRelatives) found = { 0 };
    if (!(session = session_new(daemon, process, flags, &found, error)))
        return NULL;
    if (known) {
        PfxSession *old = known->session;

        remove_process(known);
        end_if_empty(old);
    }
    pfx_session_adopt(session, process);
    pfx_session_adopt_all(session, found.descendants);
    return g_steal_pointer(&process);
}

void pfx_name_process(PfxProcess *process, const char *name, PfxNameSource source) {
    PfxSession *session = process->session;

    if (source < session->name_source || !*name)
        return;
    g_free(process->program);
    process->program = g_utf8_make_valid(name, -1);
    if (session->processes->pdata[0] != process)
        return;
    for (guint i = 1; i < session->processes->len;
         i++) { /* Relatives without a name of their own. */
        PfxProcess *other = session->processes->pdata[i];

        if (g_str_equal(other->program, session->program)) {
            g_free(other->program);
            other->program = g_strdup(process->program);
        }
    }
    g_free(session->program);
    session->program = g_strdup(process->program);
    session->name_source = source;
}

void pfx_pause_process(PfxProcess *process, bool paused) {
    PfxSession *session = process->session;
    if (process->paused == paused)
        return;
    pfx_drain_session(session);
    process->paused = paused;
    if (session->sampler)
        session->sampler->enable(session->sampler, !pfx_session_is_paused(session));
}
