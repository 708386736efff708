#include "daemon/intake.h"

#include "daemon/inspector.h"
#include "daemon/recorder.h"
#include "daemon/tuner/tuner.h"

static PfxBatch *batch_of(const PfxSession *session, const char *program) {
    PfxBatch *batch = pfx_recorder_batch(session->daemon->recorder, session->owner, program,
                                         session->pace.period_ns);

    batch->sampler = session->sampler_name;
    batch->event = PFX_SAMPLED_EVENT;
    return batch;
}

PfxBatch *pfx_process_batch(const PfxProcess *process) {
    return batch_of(process->session, process->program);
}

static PfxProcess *find_or_adopt(PfxSession *session, pid_t pid) {
    PfxProcess *process = g_hash_table_lookup(session->daemon->processes, &pid);

    if (!process && (process = pfx_process_open(pid, session->owner, NULL)))
        pfx_session_adopt(session, process);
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

/* Returns the depth of the stack, which is 0 for a sample outside every mapping. */
static size_t attribute(PfxProcess *process, const PfxSample *sample, PfxStackFrame *frames) {
    size_t depth = resolve_stack(process, sample, frames);

    if (depth == 0 && process->refreshed_in_drain != process->session->drains) {
        pfx_refresh_process(process);
        depth = resolve_stack(process, sample, frames);
    }
    process->samples += sample->count;
    pfx_inspect(process, frames[0].file);
    if (process->agent)
        pfx_tuner_sample(process->agent, &frames[0],
                         sample->count * process->session->pace.period_ns);
    return depth;
}

static void record_sample(const PfxSample *sample, void *data) {
    PfxSession *session = data;
    PfxProcess *process = find_or_adopt(session, sample->pid);
    PfxStackFrame frames[PFX_MAX_STACK] = { { session->nowhere, 0 } };

    if (process && (process->session != session || process->paused || process->detached))
        return;
    size_t depth = process ? attribute(process, sample, frames) : 0;
    pfx_batch_add_stack(batch_of(session, process ? process->program : session->program), frames,
                        MAX(depth, 1), depth < sample->depth || depth == PFX_MAX_STACK,
                        sample->count);
    session->pace.samples += sample->count;
    session->pace.sampled_ns += sample->count * session->pace.period_ns;
}

static void note_change(PfxProcess *process) {
    process->has_mapped_code = true;
    if (process->refreshed_in_drain != process->session->drains)
        pfx_refresh_process(process);
}

void pfx_note_unseen_changes(PfxSession *session) {
    session->drains++;
    for (guint i = 0; i < session->processes->len; i++)
        note_change(session->processes->pdata[i]);
}

/* Samples come first, since nearly all were taken under the mappings as they were. */
void pfx_drain_session(PfxSession *session) {
    if (!session->sampler)
        return;
    g_autoptr(GHashTable) changed = pfx_changes_read(session->changes);
    g_autoptr(GList) pids = g_hash_table_get_keys(changed);

    session->drains++;
    uint64_t lost = session->sampler->drain(session->sampler, record_sample, session);
    if (lost > 0)
        batch_of(session, session->program)->lost += lost;

    for (const GList *pid = pids; pid; pid = pid->next) {
        PfxProcess *process = pid->data ? find_or_adopt(session, GPOINTER_TO_INT(pid->data)) : NULL;

        if (!pid->data)
            pfx_note_unseen_changes(session);
        else if (process && process->session == session)
            note_change(process);
    }
}

void pfx_catch_up(PfxDaemon *daemon) {
    for (guint i = 0; i < daemon->sessions->len; i++) {
        PfxSession *session = daemon->sessions->pdata[i];

        pfx_drain_session(session);
        for (guint j = 0; j < session->processes->len; j++)
            if (!((PfxProcess *)session->processes->pdata[j])->detached)
                pfx_process_batch(session->processes->pdata[j]);
    }
}
