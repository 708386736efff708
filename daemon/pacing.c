/* A thread with perf events pays for them at each context switch, even while they are disabled. So
 * a program that switches often is sampled in short windows, and has no events in between. */
#include "daemon/pacing.h"

#include "daemon/intake.h"
#include "daemon/log.h"
#include "daemon/tuner/tuner.h"

#include <errno.h>

enum { BESIDE_BURSTS_PERCENT = 90 };
enum { SAMPLES_PER_RATE = 3000 }; /* At least; so the starting rate lasts six CPU seconds. */

static const double SWITCH_COST_NS = 550, SWITCH_BUDGET = 0.002;
enum { MAX_SPEED_UP = 32 };

/* A thread's first sample comes a whole period into a window, so it must run for several. */
enum { PERIODS_PER_THREAD = 10 };
static const uint64_t MIN_CYCLE_NS = 2 * PFX_NS_PER_S, MAX_CYCLE_NS = 10 * PFX_NS_PER_S;

/* Between windows we would miss children that come and go, and so their crashes in new code. */
static const uint64_t CALM_NS = 10 * PFX_NS_PER_S;

static void on_change(void *session) {
    pfx_drain_session(session);
}

static void close_events(PfxSession *session) {
    PfxSampler *sampler = g_steal_pointer(&session->sampler);

    if (sampler)
        sampler->free(sampler);
    g_clear_pointer(&session->changes, pfx_changes_free);
}

/* A new period does not reach events that were inherited, so new events take over. */
static bool open_events(PfxSession *session, GPtrArray *processes, bool from_exec,
                        PfxRelatives *found, GError **error) {
    PfxPace *pace = &session->pace;
    PfxFamily family = { processes, session->daemon->processes, pace->period_ns / pace->speed_up,
                         from_exec };
    PfxSampler *sampler = pfx_sample_family(&family, found, error);
    PfxChanges *changes =
        sampler ? pfx_changes_open(found->threads, on_change, session, error) : NULL;

    if (!changes) {
        if (sampler)
            sampler->free(sampler);
        return false;
    }
    close_events(session);
    session->sampler = sampler;
    session->sampler_name = sampler->name;
    session->changes = changes;
    pace->opened_ns = uv_hrtime();
    return true;
}

static bool reopen_events(PfxSession *session, GError **error) {
    g_auto(PfxRelatives) found = { 0 };

    if (!open_events(session, session->processes, false, &found, error))
        return false;
    pfx_session_adopt_all(session, found.descendants);
    pfx_note_unseen_changes(session);
    return true;
}

bool pfx_pace_start(PfxSession *session, PfxProcess *first, unsigned flags, PfxRelatives *found,
                    GError **error) {
    g_autoptr(GPtrArray) alone = g_ptr_array_new();
    g_autoptr(GError) failure = NULL;

    g_ptr_array_add(alone, first);
    session->pace = (PfxPace){ PFX_STARTING_PERIOD_NS, .speed_up = 1, .looked_ns = uv_hrtime() };
    session->sampler_name = "bursts";
    session->is_blind = !open_events(session, alone, flags & PFX_FROM_EXEC, found, &failure);
    if (failure && !(flags & PFX_MAY_TAKE_CODE && pfx_sampling_is_forbidden(failure))) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    session->pace.timer = pfx_timer_new(session);
    return true;
}

void pfx_pace_stop(PfxSession *session) {
    close_events(session);
    pfx_handle_close(session->pace.timer);
}

static void choose_period(PfxSession *session) {
    PfxPace *pace = &session->pace;
    uint64_t beside_bursts = 0;

    for (guint i = 0; i < session->processes->len; i++) {
        PfxProcess *process = session->processes->pdata[i];

        beside_bursts += pfx_tuner_is_counting(process->agent) ? process->samples : 0;
        process->samples = 0;
    }
    pace->period_ns = beside_bursts >= pace->samples * BESIDE_BURSTS_PERCENT / 100
                          ? PFX_BESIDE_BURSTS_PERIOD_NS
                          : PFX_STEADY_PERIOD_NS;
    pace->samples = 0;
}

static void choose_windows(PfxSession *session) {
    PfxPace *pace = &session->pace;
    uint64_t now_ns = uv_hrtime();
    double switches = 0, cpu_ns = 0, threads = 0;

    for (guint i = 0; i < session->processes->len; i++) {
        PfxProcess *process = session->processes->pdata[i];
        PfxUsage before = process->usage, *after = &process->usage;

        *after = pfx_process_usage(process);
        switches += (double)(MAX(after->switches, before.switches) - before.switches);
        cpu_ns += (double)(MAX(after->cpu_ns, before.cpu_ns) - before.cpu_ns);
        threads += after->cpu_ns > before.cpu_ns ? after->threads : 0;
    }
    cpu_ns = MAX(cpu_ns, (double)pace->sampled_ns + 1); /* Some children have come and gone. */
    double cost = switches * SWITCH_COST_NS / cpu_ns;
    double cycle_ns = PERIODS_PER_THREAD * (double)pace->period_ns * threads *
                      (double)(now_ns - pace->looked_ns) / cpu_ns;

    bool may_rest = cycle_ns <= (double)MAX_CYCLE_NS && now_ns - pace->child_born_ns >= CALM_NS;

    pace->speed_up = 1;
    while (may_rest && cost > SWITCH_BUDGET * pace->speed_up && pace->speed_up < MAX_SPEED_UP)
        pace->speed_up *= 2;
    pace->cycle_ns = (uint64_t)CLAMP(cycle_ns, (double)MIN_CYCLE_NS, (double)MAX_CYCLE_NS);
    pace->sampled_ns = 0;
    pace->looked_ns = now_ns;
}

static void end_window(uv_timer_t *timer);

static void time_window(const PfxPace *pace) {
    if (pace->speed_up > 1)
        uv_timer_start(pace->timer, end_window, pace->cycle_ns / pace->speed_up / PFX_NS_PER_MS, 0);
}

static void begin_window(uv_timer_t *timer) {
    PfxSession *session = timer->data;
    g_autoptr(GError) error = NULL;

    if (session->pace.samples >= SAMPLES_PER_RATE)
        choose_period(session);
    choose_windows(session);
    if (!pfx_session_is_paused(session) && reopen_events(session, &error)) {
        time_window(&session->pace);
        return;
    }
    if (error && error->code != ESRCH)
        pfx_daemon_log("%s: sampling has stopped: %s", session->program, error->message);
    uv_timer_start(timer, begin_window, (error ? MAX_CYCLE_NS : MIN_CYCLE_NS) / PFX_NS_PER_MS, 0);
}

/* The rest follows the window's real length, and is random so as to fall in step with nothing. */
static void end_window(uv_timer_t *timer) {
    PfxSession *session = timer->data;
    const PfxPace *pace = &session->pace;

    session->sampler->enable(session->sampler, false);
    uint64_t open_ns = MIN(uv_hrtime() - pace->opened_ns, 2 * pace->cycle_ns / pace->speed_up);
    double rest_ns = (double)(open_ns * (pace->speed_up - 1)) * g_random_double_range(0.75, 1.25);

    pfx_drain_session(session);
    close_events(session);
    uv_timer_start(timer, begin_window, (uint64_t)rest_ns / PFX_NS_PER_MS, 0);
}

void pfx_pace_update(PfxSession *session) {
    PfxPace *pace = &session->pace, before = *pace;

    if (uv_is_active((uv_handle_t *)pace->timer) || pfx_session_is_paused(session))
        return;
    if (pace->samples >= SAMPLES_PER_RATE)
        choose_period(session);
    if (pace->period_ns != PFX_STARTING_PERIOD_NS && pace->sampled_ns >= PFX_NS_PER_S)
        choose_windows(session);
    if (pace->speed_up == 1 && pace->period_ns == before.period_ns)
        return;
    if (reopen_events(session, NULL)) {
        time_window(pace);
    } else { /* The old events stay. */
        pace->period_ns = before.period_ns;
        pace->speed_up = 1;
    }
}
