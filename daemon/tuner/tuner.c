#include "daemon/tuner/tuner.h"

#include "daemon/inspector.h"
#include "daemon/intake.h"
#include "daemon/tuner/pool.h"

static void remove_member(PfxAgent *agent, guint index) {
    PfxMember *member = g_ptr_array_steal_index(agent->members, index);

    pfx_pool_leave(member);
    pfx_member_unref(member);
}

static void on_closed(PfxAgent *agent) {
    PfxProcess *process = agent->process;
    int signal = pfx_process_crash_signal(process);

    process->agent = NULL;
    while (agent->members->len > 0) {
        PfxMember *member = agent->members->pdata[0];
        PfxPool *pool = member->pool;
        bool had_new_code =
            member->kept || pfx_member_is_on_detour(member) ||
            (member->command == PFX__ENVELOPE__BODY_KEEP && member->commanded_image);

        remove_member(agent, 0);
        if (signal && had_new_code && pool->swap == PFX__SWAP__SWAP_NONE)
            pfx_pool_quarantine(pool, process->pid, signal);
    }
}

void pfx_tuner_note_exit(const PfxProcess *process) {
    const GPtrArray *pools = process->session->daemon->pools;
    int signal = process->agent || pools->len == 0 ? 0 : pfx_process_crash_signal(process);

    for (guint i = 0; signal && i < pools->len; i++) {
        PfxPool *pool = pools->pdata[i];

        if (pool->kept.code && pfx_pool_is_allowed(pool) &&
            pfx_mappings_hold_code(process->mappings, pool->kept.code->elf))
            pfx_pool_quarantine(pool, process->pid, signal);
    }
}

void pfx_tuner_stop(PfxAgent *agent) {
    pfx_connection_close(agent->connection);
}

void pfx_tuner_dismiss(PfxAgent *agent) {
    pfx_agent_signal(agent, PFX__ENVELOPE__BODY_DISMISS);
    pfx_tuner_stop(agent);
}

static PfxMember *member_of(const PfxAgent *agent, const PfxFile *file) {
    for (guint i = 0; i < agent->members->len; i++)
        if (pfx_file_is_same(((PfxMember *)agent->members->pdata[i])->file, file))
            return agent->members->pdata[i];
    return NULL;
}

void pfx_tuner_sample(PfxAgent *agent, const PfxStackFrame *frame, uint64_t cpu_ns) {
    const PfxFile *origin = frame->file->origin;
    PfxMember *member = member_of(agent, origin ? origin : frame->file);

    if (!member)
        return;
    PfxPool *pool = member->pool;
    pfx_pool_add_own_time(member, cpu_ns);
    /* Otherwise the original runs only because we make it. */
    if (!pool->kept.code || (member->kept && pool->contestant != member))
        pfx_hotspots_add(pool->hotspots,
                         origin ? UINT64_MAX : pfx_file_offset(frame->offset, pool->text_offset),
                         cpu_ns);
    for (guint i = 0; origin && i < member->images->len; i++) {
        PfxLoadedImage *image = member->images->pdata[i];

        if (image->code->elf == frame->file && image->code->id != member->kept)
            image->stray_ns += cpu_ns;
    }
}

bool pfx_tuner_is_counting(const PfxAgent *agent) {
    for (guint i = 0; agent && !agent->is_confined && i < agent->members->len; i++) {
        const PfxPool *pool = ((PfxMember *)agent->members->pdata[i])->pool;

        if (pool->counting && pfx_pool_is_allowed(pool))
            return true;
    }
    return false;
}

static bool holds_code_for(const PfxAgent *agent, uint64_t address) {
    for (size_t i = 0; i < agent->hello->n_images; i++)
        if (agent->hello->images[i]->module == address)
            return true;
    return false;
}

/* A library is inspected once a sample falls in it, unless there is a reason to know sooner.
 * Returns false while an answer is awaited. */
static bool consider(PfxAgent *agent, const PfxMappedFile *mapped, const PfxFile *executable) {
    PfxProcess *process = agent->process;
    PfxMember *member = member_of(agent, mapped->file);

    if (member && g_str_equal(member->pool->program, process->program))
        return true;
    if (member || mapped->file == executable || agent->hello->swap != PFX__SWAP__SWAP_NONE ||
        process->session->is_blind || holds_code_for(agent, mapped->address))
        pfx_inspect(process, mapped->file);
    const Pfx__Inspection *inspection = pfx_inspection_of(process, mapped->file);
    if (!inspection || *inspection->lack)
        return inspection != NULL;

    if (member)
        pfx_pool_leave(member);
    else
        g_ptr_array_add(agent->members,
                        member = pfx_member_new(agent, mapped->file, mapped->address));
    pfx_pool_join(member, inspection);
    return true;
}

/* That a file has no records is worth saying only of the executable, and until a library has. */
static void explain_lacks(PfxAgent *agent, const GArray *files, const PfxFile *executable) {
    for (guint i = 0; i < files->len; i++) {
        const PfxFile *file = g_array_index(files, PfxMappedFile, i).file;
        const Pfx__Inspection *inspection = pfx_inspection_of(agent->process, file);

        if (!inspection || !*inspection->lack ||
            !(inspection->has_records || (file == executable && agent->members->len == 0)) ||
            !g_hash_table_add(agent->explained, (void *)file))
            continue;
        g_autofree char *sentence =
            g_strdup_printf("cannot recompile %s: %s", file->name, inspection->lack);
        pfx_batch_note(pfx_process_batch(agent->process), "", sentence);
    }
}

void pfx_tuner_update(PfxAgent *agent) {
    PfxProcess *process = agent->process;
    if (process->session->is_blind) /* No event tells of its new libraries. */
        pfx_refresh_process(process);
    g_autoptr(GArray) files = pfx_mappings_files(process->mappings);
    const PfxFile *executable = pfx_mappings_executable(process->mappings, process->proc_dir);

    pfx_agent_check_confinement(agent);
    for (guint i = agent->members->len; i-- > 0;)
        if (!pfx_member_is_mapped(agent->members->pdata[i]))
            remove_member(agent, i);
    agent->knows_all_files = true;
    for (guint i = 0; i < files->len; i++)
        agent->knows_all_files &=
            consider(agent, &g_array_index(files, PfxMappedFile, i), executable);
    explain_lacks(agent, files, executable);
    for (guint i = 0; i < agent->members->len; i++) {
        PfxMember *member = agent->members->pdata[i];

        member->may_be_reloaded |= process->has_mapped_code && member->file != executable;
        if (member->is_new)
            pfx_pool_advance(member->pool);
        member->is_new = false;
    }
    process->has_mapped_code = false;
    pfx_tuner_proceed_if_ready(agent);
}

void pfx_tuner_proceed_if_ready(PfxAgent *agent) {
    if (!agent->is_waiting || !agent->knows_all_files || agent->is_busy)
        return;
    for (guint i = 0; i < agent->members->len; i++)
        if (!pfx_forced_is_ready(agent->members->pdata[i]))
            return;
    agent->is_waiting = false;
    pfx_agent_signal(agent, PFX__ENVELOPE__BODY_PROCEED);
}

void pfx_tuner_start(PfxProcess *process, PfxConnection *connection, const Pfx__Hello *hello) {
    if (process->agent) /* It has run another program since. */
        pfx_tuner_stop(process->agent);
    process->agent = pfx_agent_new(process, connection, hello, on_closed);
    pfx_tuner_update(process->agent);
}

typedef enum {
    SAMPLED,
    OFF,
    QUARANTINED,
    LOOKING,
    COUNTING,
    OPTIMISED,
    SWAPPED,
    COMPILING_COUNTING,
    COMPILING_OPTIMISED,
    ON_TRIAL,
} Activity;

static Activity activity_of(const PfxMember *member) {
    const PfxPool *pool = member->pool;

    if (pool->is_off || pool->is_quarantined)
        return pool->is_off ? OFF : QUARANTINED;
    if (pool->contestant == member)
        return ON_TRIAL;
    if (pool->is_building)
        return pool->building_for == PFX_FOR_COUNTING ? COMPILING_COUNTING : COMPILING_OPTIMISED;
    if (member->kept)
        return pool->swap == PFX__SWAP__SWAP_NONE ? OPTIMISED : SWAPPED;
    return pool->counting ? COUNTING : LOOKING;
}

const char *pfx_tuner_activity(const PfxProcess *process) {
    static const char *const words[] = {
        [SAMPLED] = "sampled only",
        [OFF] = "sampled only, with the JIT off",
        [QUARANTINED] = "sampled only, in quarantine",
        [LOOKING] = "looking for hotspots",
        [COUNTING] = "counting in bursts",
        [OPTIMISED] = "running optimised code",
        [SWAPPED] = "running forced swaps",
        [COMPILING_COUNTING] = "compiling counting copies",
        [COMPILING_OPTIMISED] = "compiling optimised code",
        [ON_TRIAL] = "in a trial",
    };
    const PfxAgent *agent = process->agent;
    Activity busiest = SAMPLED;

    for (guint i = 0; agent && !agent->is_confined && i < agent->members->len; i++)
        busiest = MAX(busiest, activity_of(agent->members->pdata[i]));
    return process->paused ? "paused" : words[busiest];
}
