#include "daemon/tuner/tuner.h"

#include "daemon/tuner/builder.h"
#include "daemon/tuner/hotspots.h"
#include "daemon/tuner/trial.h"
#include "daemon/workers.h"

#include <fcntl.h>

/* Times are the process's CPU time, so an idle process costs nothing. */
static const uint64_t FIRST_BUILD_NS = 2 * PFX_NS_PER_S, MAX_BUILD_GAP_NS = 3600 * PFX_NS_PER_S;
static const uint64_t BURST_NS = 10 * PFX_NS_PER_MS, BURST_GAP_NS = 6000 * PFX_NS_PER_MS;

/* Bursts come more often while a first profile, or one for new hot code, is awaited. */
static const uint64_t EARLY_BURST_GAP_NS = 100 * PFX_NS_PER_MS;
enum { EARLY_BURSTS = 30 };

static const struct {
    double unclaimed_share; /* That calls for a build. */
    uint64_t first_gap_ns;  /* Before the next one; it doubles each time. */
} purposes[PFX_PURPOSES] = {
    [PFX_FOR_COUNTING] = { 0.01, 10 * PFX_NS_PER_S },
    [PFX_FOR_OPTIMISING] = { 0.10, 20 * PFX_NS_PER_S },
};

struct PfxTuner {
    PfxAgent *agent;
    bool accepts[PFX_PURPOSES];
    PfxHotspots *hotspots; /* NULL until the executable has proved usable. */
    bool is_inspecting;
    uint64_t sampled_ns;

    bool is_building;
    PfxPurpose building_for;
    uint64_t next_build_ns[PFX_PURPOSES], build_gap_ns[PFX_PURPOSES];

    PfxLoadedImage *counting;
    uv_timer_t *burst_timer;
    uint64_t next_burst_ns;
    unsigned early_bursts_left;
    bool is_bursting;

    PfxLoadedImage *kept, *candidate;
    PfxTrial *trial;
    PfxGeneration generation;
    bool is_in_round;
};

static void note(const PfxTuner *tuner, const char *format, ...) G_GNUC_PRINTF(2, 3);
static void note(const PfxTuner *tuner, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *sentence = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    pfx_batch_note(pfx_process_batch(tuner->agent->process), "", sentence);
}

static void clear_tuner(void *data) {
    PfxTuner *tuner = data;

    g_clear_pointer(&tuner->hotspots, pfx_hotspots_free);
    g_clear_pointer(&tuner->trial, pfx_trial_free);
    pfx_loaded_image_free(tuner->counting);
    pfx_loaded_image_free(tuner->kept);
    pfx_loaded_image_free(tuner->candidate);
    pfx_agent_unref(tuner->agent);
}

/* Each pending answer holds a reference. Gives it up, and says whether the tuner still runs. */
static bool answered(PfxTuner *tuner) {
    bool is_running = tuner->agent->process != NULL;

    g_rc_box_release_full(tuner, clear_tuner);
    return is_running;
}

static void command(PfxTuner *tuner, Pfx__Envelope__BodyCase kind, void *body,
                    PfxOutcomeHandler *handle) {
    pfx_agent_command(tuner->agent, kind, body, NULL, handle, g_rc_box_acquire(tuner));
}

static void on_burst(const Pfx__Outcome *outcome, void *data) {
    PfxTuner *tuner = data;

    if (!answered(tuner))
        return;
    tuner->is_bursting = false;
    tuner->early_bursts_left -= tuner->early_bursts_left > 0;
    if (*outcome->error)
        note(tuner, "no bursts: %s", outcome->error);
    else
        pfx_counter_reader_collect(tuner->counting->counters, outcome->cpu_ns,
                                   pfx_process_batch(tuner->agent->process),
                                   tuner->agent->executable);
}

/* Fires at random, so that bursts do not fall in step with anything that the program does. */
static void on_burst_timer(uv_timer_t *timer) {
    PfxTuner *tuner = timer->data;
    const PfxProcess *process = tuner->agent->process;
    uint64_t gap_ns = tuner->early_bursts_left ? EARLY_BURST_GAP_NS : BURST_GAP_NS;
    uint64_t cpu_ns = pfx_process_cpu_ns(process), gap_ms = gap_ns / PFX_NS_PER_MS;
    bool is_due = cpu_ns >= tuner->next_burst_ns && !tuner->is_bursting && !tuner->candidate &&
                  !process->paused &&
                  !(tuner->is_building && tuner->building_for == PFX_FOR_COUNTING);
    Pfx__Burst burst = PFX__BURST__INIT;

    /* The gap is in wall time too: on many cores CPU time flies, yet patching costs the same. */
    uv_timer_start(timer, on_burst_timer,
                   (is_due ? gap_ms * 3 / 4 : 1) + g_random_int() % (gap_ms / 2), 0);
    if (!is_due)
        return;
    tuner->next_burst_ns = cpu_ns + gap_ns * 3 / 4;
    tuner->is_bursting = true;
    burst.image = tuner->counting->id;
    burst.cpu_ns = BURST_NS;
    command(tuner, PFX__ENVELOPE__BODY_BURST, &burst, on_burst);
}

static void record_generation(PfxTuner *tuner, PfxGenerationState state) {
    tuner->generation.state = state;
    g_array_append_val(pfx_process_batch(tuner->agent->process)->generations, tuner->generation);
}

/* The same hot code gets another chance, after the ever longer gap between builds. */
static void revert(PfxTuner *tuner, const char *reason) {
    record_generation(tuner, PFX_REVERTED);
    note(tuner, "reverted: %s", reason);
    g_clear_pointer(&tuner->candidate, pfx_loaded_image_free);
    g_clear_pointer(&tuner->trial, pfx_trial_free);
    pfx_hotspots_release(tuner->hotspots, PFX_FOR_OPTIMISING);
    tuner->next_build_ns[PFX_FOR_OPTIMISING] =
        tuner->sampled_ns + tuner->build_gap_ns[PFX_FOR_OPTIMISING];
}

static void on_kept(const Pfx__Outcome *outcome, void *data) {
    PfxTuner *tuner = data;

    if (!answered(tuner))
        return;
    if (*outcome->error) {
        revert(tuner, outcome->error);
        return;
    }
    record_generation(tuner, PFX_KEPT);
    note(tuner, "kept: it does the same work in %.1f%% less CPU time",
         100 * (1 - tuner->generation.cost));
    pfx_loaded_image_free(tuner->kept);
    tuner->kept = g_steal_pointer(&tuner->candidate);
}

static void run_round(PfxTuner *tuner);

static void on_round(const Pfx__Outcome *outcome, void *data) {
    PfxTuner *tuner = data;
    Pfx__Keep keep = PFX__KEEP__INIT;

    if (!answered(tuner))
        return;
    tuner->is_in_round = false;
    if (*outcome->error) {
        revert(tuner, outcome->error);
        return;
    }
    switch (pfx_trial_add(tuner->trial, outcome, &tuner->generation.cost,
                          &tuner->generation.cost_error)) {
    case PFX_UNDECIDED:
        run_round(tuner);
        break;
    case PFX_FASTER:
        g_clear_pointer(&tuner->trial, pfx_trial_free);
        keep.image = tuner->candidate->id;
        command(tuner, PFX__ENVELOPE__BODY_KEEP, &keep, on_kept);
        break;
    case PFX_NOT_FASTER:
        revert(tuner, "the new code was not measurably faster");
        break;
    case PFX_NO_WORK_SEEN:
        revert(tuner,
               "no work could be counted in the trial; call profix_progress() after each piece");
        break;
    }
}

static void run_round(PfxTuner *tuner) {
    protobuf_c_boolean new_first[PFX_PAIRS_PER_ROUND];
    Pfx__Trial round = PFX__TRIAL__INIT;

    if (tuner->agent->process->paused)
        return;
    for (size_t i = 0; i < PFX_PAIRS_PER_ROUND; i++)
        new_first[i] = g_random_boolean();
    round.image = tuner->candidate->id;
    round.baseline = tuner->kept ? tuner->kept->id : 0;
    round.slice_cpu_ns = PFX_SLICE_CPU_NS;
    round.n_new_first = PFX_PAIRS_PER_ROUND;
    round.new_first = new_first;
    tuner->is_in_round = true;
    command(tuner, PFX__ENVELOPE__BODY_TRIAL, &round, on_round);
}

static void start_trial(PfxTuner *tuner, PfxLoadedImage *image) {
    tuner->candidate = image;
    tuner->trial = pfx_trial_new();
    tuner->generation = (PfxGeneration){
        .id = (int64_t)((uint64_t)g_random_int() << 31 ^ g_random_int()),
        .time = g_get_real_time() / G_USEC_PER_SEC,
        .pid = tuner->agent->process->pid,
        .functions = image->object->functions,
        .compile_seconds = image->compile_seconds,
    };
    record_generation(tuner, PFX_INSTALLED);
    run_round(tuner);
}

static bool has_new_hot_code(const PfxTuner *tuner, PfxPurpose purpose) {
    return tuner->accepts[purpose] &&
           pfx_hotspots_unclaimed(tuner->hotspots, purpose) >= purposes[purpose].unclaimed_share;
}

/* No burst began during the build and the process answers in order, so none is under way. */
static void start_counting(PfxTuner *tuner, PfxLoadedImage *image) {
    if (!tuner->counting || has_new_hot_code(tuner, PFX_FOR_OPTIMISING))
        tuner->early_bursts_left = EARLY_BURSTS;
    pfx_loaded_image_free(tuner->counting);
    tuner->counting = image;
    tuner->next_burst_ns = 0;
    uv_timer_start(tuner->burst_timer, on_burst_timer, 0, 0);
}

static void on_built(PfxLoadedImage *image, const char *failure, void *data) {
    PfxTuner *tuner = data;
    PfxPurpose purpose = tuner->building_for;

    tuner->is_building = false;
    tuner->next_build_ns[purpose] = tuner->sampled_ns + tuner->build_gap_ns[purpose];
    tuner->build_gap_ns[purpose] = MIN(2 * tuner->build_gap_ns[purpose], MAX_BUILD_GAP_NS);
    if (!image || (purpose == PFX_FOR_COUNTING && !image->counters)) {
        note(tuner, "no %s code: %s", purpose == PFX_FOR_COUNTING ? "counting" : "optimised",
             failure ? failure : "the worker's code is malformed");
        pfx_hotspots_release(tuner->hotspots, purpose);
        pfx_loaded_image_free(image);
    } else if (purpose == PFX_FOR_COUNTING) {
        start_counting(tuner, image);
    } else {
        start_trial(tuner, image);
    }
}

static bool is_due(const PfxTuner *tuner, PfxPurpose purpose) {
    return tuner->sampled_ns >= tuner->next_build_ns[purpose] && has_new_hot_code(tuner, purpose);
}

static void build(PfxTuner *tuner, PfxPurpose purpose) {
    Pfx__Compile *request = pfx_message_new(&pfx__compile__descriptor);

    request->counting = purpose == PFX_FOR_COUNTING;
    request->marks_progress = tuner->agent->marks_progress;
    pfx_hotspots_claim(tuner->hotspots, purpose, request);
    for (size_t i = 0; tuner->kept && i < tuner->kept->object->n_inlinable; i++)
        PFX_APPEND(request, not_units, tuner->kept->object->inlinable[i]);
    tuner->is_building = true;
    tuner->building_for = purpose;
    pfx_build(tuner->agent, request, on_built, tuner);
}

void pfx_tuner_tick(PfxTuner *tuner) {
    if (!tuner->hotspots || tuner->agent->process->paused)
        return;
    pfx_hotspots_update(tuner->hotspots);
    if (tuner->trial && !tuner->is_in_round)
        run_round(tuner); /* After a pause. */
    if (tuner->is_building || tuner->candidate || tuner->early_bursts_left > 0)
        return;
    if (is_due(tuner, PFX_FOR_COUNTING))
        build(tuner, PFX_FOR_COUNTING);
    else if (is_due(tuner, PFX_FOR_OPTIMISING))
        build(tuner, PFX_FOR_OPTIMISING);
}

void pfx_tuner_sample(PfxTuner *tuner, const PfxStackFrame *frame, uint64_t cpu_ns) {
    if (!tuner->hotspots)
        return;
    tuner->sampled_ns += cpu_ns;
    pfx_hotspots_add(tuner->hotspots,
                     frame->file == tuner->agent->executable ? frame->offset : UINT64_MAX, cpu_ns);
}

static void on_inspected(Pfx__Result *owned, void *data) {
    g_autoptr(Pfx__Result) result = owned;
    PfxTuner *tuner = data;

    if (!answered(tuner))
        return;
    tuner->is_inspecting = false;
    if (!result->inspection || *result->inspection->lack)
        note(tuner, "cannot recompile %s: %s", tuner->agent->executable->name,
             result->inspection ? result->inspection->lack : result->error);
    else
        tuner->hotspots =
            pfx_hotspots_new(result->inspection->symbols, result->inspection->n_symbols);
}

static void on_closed(void *data) {
    PfxTuner *tuner = data;

    tuner->agent->process->tuner = NULL;
    pfx_build_cancel(tuner->agent);
    pfx_handle_close(tuner->burst_timer);
    g_rc_box_release_full(tuner, clear_tuner);
}

void pfx_tuner_start(PfxProcess *process, PfxConnection *connection, const Pfx__Hello *hello) {
    PfxFile *executable = pfx_mappings_executable(process->mappings, process->proc_dir);

    if (process->tuner) /* It has run another program since. */
        pfx_tuner_stop(process->tuner);
    if (!executable)
        return;
    PfxTuner *tuner = process->tuner = g_rc_box_new0(PfxTuner);
    tuner->agent = pfx_agent_new(process, connection, executable, on_closed, tuner);
    tuner->burst_timer = pfx_timer_new(tuner);
    tuner->accepts[PFX_FOR_COUNTING] = hello->accepts_counting;
    tuner->accepts[PFX_FOR_OPTIMISING] = hello->accepts_optimised;
    for (int purpose = 0; purpose < PFX_PURPOSES; purpose++) {
        tuner->next_build_ns[purpose] = FIRST_BUILD_NS;
        tuner->build_gap_ns[purpose] = purposes[purpose].first_gap_ns;
    }

    Pfx__Job *job = pfx_message_new(&pfx__job__descriptor);
    job->task_case = PFX__JOB__TASK_INSPECT;
    tuner->is_inspecting = true;
    pfx_workers_run(connection->daemon->workers, job,
                    &(PfxFds){ 1, { fcntl(executable->fd, F_DUPFD_CLOEXEC, 0) } }, on_inspected,
                    g_rc_box_acquire(tuner));
}

void pfx_tuner_stop(PfxTuner *tuner) {
    pfx_connection_close(tuner->agent->connection);
}

void pfx_tuner_dismiss(PfxTuner *tuner) {
    Pfx__Envelope envelope = PFX__ENVELOPE__INIT;

    envelope.body_case = PFX__ENVELOPE__BODY_DETACH;
    envelope.detach = &(Pfx__Detach)PFX__DETACH__INIT;
    pfx_connection_send(tuner->agent->connection, &envelope, NULL);
    pfx_tuner_stop(tuner);
}

bool pfx_tuner_is_counting(const PfxTuner *tuner) {
    return tuner && tuner->counting;
}

const char *pfx_tuner_activity(const PfxProcess *process) {
    const PfxTuner *tuner = process->tuner;

    if (process->paused)
        return "paused";
    if (!tuner || (!tuner->hotspots && !tuner->is_inspecting))
        return "sampled only";
    if (tuner->candidate)
        return "in a trial";
    if (tuner->is_building)
        return tuner->building_for == PFX_FOR_COUNTING ? "compiling counting copies"
                                                       : "compiling optimised code";
    if (tuner->kept)
        return "running optimised code";
    return tuner->counting ? "counting in bursts" : "looking for hotspots";
}
