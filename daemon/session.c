#include "daemon/session.h"

#include "daemon/family.h"
#include "daemon/inspector.h"
#include "daemon/recorder.h"
#include "daemon/tuner/tuner.h"

enum { MAX_ANCESTORS = 64, BESIDE_BURSTS_PERCENT = 90 };
enum { SAMPLES_PER_RATE = 3000 }; /* At least; so the starting rate lasts six CPU seconds. */

static PfxBatch *batch_of(const PfxSession *session, const char *program) {
    PfxBatch *batch = pfx_recorder_batch(session->daemon->recorder, session->owner, program,
                                         session->sampler->period_ns);

    batch->sampler = session->sampler->name;
    batch->event = PFX_SAMPLED_EVENT;
    return batch;
}

PfxBatch *pfx_process_batch(const PfxProcess *process) {
    return batch_of(process->session, process->program);
}

void pfx_refresh_process(PfxProcess *process) {
    process->refreshed_in_drain = process->session->drains;
    if (pfx_process_is_owned(process))
        pfx_mappings_refresh(process->mappings, process->proc_dir, process->owner,
                             process->session->generated);
}

static void on_process_exit(uv_poll_t *watch, int status, int events);

static PfxProcess *adopt(PfxSession *session, PfxProcess *process) {
    process->session = session;
    process->program = g_strdup(session->program);
    process->exit_watch = pfx_poll_new(process->pidfd, on_process_exit, process);
    g_ptr_array_add(session->processes, process);
    g_hash_table_insert(session->daemon->processes, &process->pid, process);
    pfx_refresh_process(process);
    return process;
}

static void adopt_all(PfxSession *session, GPtrArray *processes) {
    while (processes->len > 0)
        adopt(session, g_ptr_array_steal_index_fast(processes, 0));
}

static PfxProcess *find_or_adopt(PfxSession *session, pid_t pid) {
    PfxProcess *process = g_hash_table_lookup(session->daemon->processes, &pid);

    if (!process && (process = pfx_process_open(pid, session->owner, NULL)))
        adopt(session, process);
    return process;
}

/* Without frame pointers the walk soon yields rubbish, which lies in no mapping. */
static size_t resolve_stack(const PfxProcess *process, const PfxSample *sample,
                            PfxStackFrame *frames) {
    size_t depth = 0;

    while (depth < MIN(sample->depth, PFX_MAX_STACK) &&
           pfx_mappings_resolve(process->mappings, sample->addresses[depth], &frames[depth]))
        depth++;
    return depth;
}

static void record_sample(const PfxSample *sample, void *data) {
    PfxSession *session = data;
    PfxProcess *process = find_or_adopt(session, sample->pid);
    PfxStackFrame frames[PFX_MAX_STACK] = { { session->nowhere, 0 } };
    size_t depth = 0;

    if (process && (process->session != session || process->paused || process->detached))
        return;
    if (process && !(depth = resolve_stack(process, sample, frames)) &&
        process->refreshed_in_drain != session->drains) {
        pfx_refresh_process(process);
        depth = resolve_stack(process, sample, frames);
    }
    pfx_batch_add_stack(batch_of(session, process ? process->program : session->program), frames,
                        MAX(depth, 1), depth < sample->depth || depth == PFX_MAX_STACK,
                        sample->count);
    session->samples += sample->count;
    if (process)
        pfx_inspect(process, frames[0].file);
    if (process && process->agent)
        pfx_tuner_sample(process->agent, &frames[0], sample->count * session->sampler->period_ns);
    if (process)
        process->samples += sample->count;
}

/* Samples come first, since nearly all were taken under the mappings as they were. */
static void drain(void *data) {
    PfxSession *session = data;
    g_autoptr(GHashTable) changed = pfx_changes_read(session->changes);
    g_autoptr(GList) pids = g_hash_table_get_keys(changed);

    session->drains++;
    uint64_t lost = session->sampler->drain(session->sampler, record_sample, session);
    if (lost > 0)
        batch_of(session, session->program)->lost += lost;

    for (const GList *pid = pids; pid; pid = pid->next)
        if (pid->data)
            find_or_adopt(session, GPOINTER_TO_INT(pid->data));
    for (guint i = 0; pids && i < session->processes->len; i++) {
        PfxProcess *process = session->processes->pdata[i];

        if (!g_hash_table_contains(changed, GINT_TO_POINTER(process->pid)) &&
            !g_hash_table_contains(changed, NULL))
            continue;
        process->has_mapped_code = true;
        if (process->refreshed_in_drain != session->drains)
            pfx_refresh_process(process);
    }
}

void pfx_drain_sessions(PfxDaemon *daemon) {
    for (guint i = 0; i < daemon->sessions->len; i++) {
        PfxSession *session = daemon->sessions->pdata[i];

        drain(session);
        for (guint j = 0; j < session->processes->len;
             j++) /* One that has only slept is known too. */
            if (!((PfxProcess *)session->processes->pdata[j])->detached)
                pfx_process_batch(session->processes->pdata[j]);
    }
}

static bool all_paused(const PfxSession *session) {
    for (guint i = 0; i < session->processes->len; i++)
        if (!((PfxProcess *)session->processes->pdata[i])->paused)
            return false;
    return true;
}

/* A new period does not reach events that were inherited, so a new sampler takes over. */
static void settle_rate(PfxSession *session) {
    g_auto(PfxRelatives) found = { 0 };
    uint64_t beside_bursts = 0;

    if (session->samples < SAMPLES_PER_RATE || all_paused(session))
        return;
    for (guint i = 0; i < session->processes->len; i++) {
        PfxProcess *process = session->processes->pdata[i];

        beside_bursts += pfx_tuner_is_counting(process->agent) ? process->samples : 0;
        process->samples = 0;
    }
    uint64_t period_ns = beside_bursts >= session->samples * BESIDE_BURSTS_PERCENT / 100
                             ? PFX_BESIDE_BURSTS_PERIOD_NS
                             : PFX_STEADY_PERIOD_NS;
    session->samples = 0;
    if (period_ns == session->sampler->period_ns)
        return;
    PfxSampler *sampler = pfx_sample_family(
        &(PfxFamily){ session->processes, session->daemon->processes, period_ns, false }, &found,
        NULL);
    if (!sampler)
        return;
    session->sampler->free(session->sampler);
    session->sampler = sampler;
    adopt_all(session, found.descendants);
}

static void on_timer(uv_timer_t *timer) {
    PfxSession *session = timer->data;

    drain(session);
    settle_rate(session);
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

static PfxSession *session_new(PfxDaemon *daemon, PfxProcess *first, bool from_exec,
                               PfxRelatives *found, GError **error) {
    g_autofree PfxSession *session = g_new(PfxSession, 1);
    g_autoptr(GPtrArray) alone = g_ptr_array_new();
    uint64_t started = pfx_clock_ticks_now();

    g_ptr_array_add(alone, first);
    PfxFamily family = { alone, daemon->processes, PFX_STARTING_PERIOD_NS, from_exec };
    PfxSampler *sampler = pfx_sample_family(&family, found, error);
    PfxChanges *changes = sampler ? pfx_changes_open(found->threads, drain, session, error) : NULL;
    if (!changes) {
        if (sampler)
            sampler->free(sampler);
        g_prefix_error(error, "process %d: ", first->pid);
        return NULL;
    }
    *session = (PfxSession){
        .daemon = daemon,
        .owner = first->owner,
        .sampler = sampler,
        .changes = changes,
        .started = started,
        .processes = g_ptr_array_new(),
        .generated = g_ptr_array_new(),
        .nowhere = pfx_file_placeholder("[unmapped]"),
        .timer = pfx_timer_new(session),
    };
    pfx_mappings_refresh(first->mappings, first->proc_dir, first->owner, session->generated);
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

/* Ends the session once only detached processes are left. */
static void end_if_empty(PfxSession *session) {
    for (guint i = 0; i < session->processes->len; i++)
        if (!((PfxProcess *)session->processes->pdata[i])->detached)
            return;
    while (session->processes->len > 0)
        remove_process(session->processes->pdata[0]);
    pfx_recorder_flush(session->daemon->recorder);
    g_ptr_array_remove(session->daemon->sessions, session);
    session->sampler->free(session->sampler);
    pfx_changes_free(session->changes);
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
    drain(session);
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

PfxProcess *pfx_follow_process(PfxDaemon *daemon, pid_t pid, uid_t owner, bool own_session,
                               bool from_exec, GError **error) {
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
        return adopt(session, g_steal_pointer(&process));

    if (known) /* Now, or its session might take in the relatives that the new one finds. */
        drain(known->session);
    g_auto(PfxRelatives) found = { 0 };
    if (!(session = session_new(daemon, process, from_exec, &found, error)))
        return NULL;
    if (known) {
        PfxSession *old = known->session;

        remove_process(known);
        end_if_empty(old);
    }
    adopt(session, process);
    adopt_all(session, found.descendants);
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
    drain(session);
    process->paused = paused;
    session->sampler->enable(session->sampler, !all_paused(session));
}
