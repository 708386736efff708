/* Moves calls that stay in counting copies, or in code that lost, on to plain code. */
#include "daemon/tuner/pool.h"
#include "daemon/workers.h"

/* Sampled in an image to which no entry leads. It doubles with each attempt. */
static const uint64_t FIRST_PATIENCE_NS = PFX_NS_PER_S;
enum { MAX_DOUBLINGS = 12, BLIND_DOUBLINGS = 3 };

typedef struct {
    PfxPool *pool;
    PfxMember *member;
    uint32_t image;
} Attempt;

static void on_compiled(Pfx__Result *owned, void *data) {
    g_autoptr(Pfx__Result) result = owned;
    g_autofree Attempt *attempt = data;
    g_autoptr(GError) error = NULL;
    PfxMember *member = attempt->member;
    PfxPool *pool = attempt->pool;

    pool->is_rescuing = false;
    if (member->pool) {
        pfx_code_unref(member->continuation);
        member->continuation = pfx_code_of_result(result, pool->file, &error);
        member->rescued = attempt->image;
        if (error)
            pfx_pool_log(pool, member->agent->process->pid, "a call stays in unwanted code: %s",
                         error->message);
    }
    pfx_pool_advance(pool);
    pfx_member_unref(member);
    pfx_pool_unref(pool);
}

static void on_probed(PfxMember *member, const Pfx__Outcome *outcome) {
    PfxLoadedImage *image = member->commanded_image;
    Pfx__Rescue rescue = PFX__RESCUE__INIT;
    Pfx__Job job = PFX__JOB__INIT;
    PfxPool *pool = member->pool;
    bool is_looping = false;

    for (size_t i = 0; i < outcome->n_passes; i++)
        is_looping |= outcome->passes[i] > 0;
    if (!is_looping && pool->is_blind) /* Only another probe will tell of a later call. */
        image->rescues = MIN(image->rescues, BLIND_DOUBLINGS);
    if (!is_looping || outcome->n_passes != image->code->object->escapes)
        return;
    rescue.object = image->code->object;
    rescue.n_passes = outcome->n_passes;
    rescue.passes = outcome->passes;
    job.task_case = PFX__JOB__TASK_RESCUE;
    job.rescue = &rescue;
    pool->is_rescuing = true;
    Attempt attempt = { g_rc_box_acquire(pool), g_rc_box_acquire(member), image->id };
    pfx_workers_run(pool->daemon->workers, pfx_message_copy(&job), NULL, on_compiled,
                    g_memdup2(&attempt, sizeof attempt));
}

static bool holds_a_call(const PfxLoadedImage *image) {
    return image->id && image->code->object->escapes > 0 &&
           image->stray_ns >= FIRST_PATIENCE_NS << MIN(image->rescues, MAX_DOUBLINGS);
}

static void advance_member(const PfxPool *pool, PfxMember *member) {
    Pfx__Probe probe = PFX__PROBE__INIT;

    if (member->continuation) {
        g_autoptr(PfxCode) code = g_steal_pointer(&member->continuation);

        pfx_member_load(member, code, member->rescued);
        return;
    }
    for (guint i = 0; !pool->is_rescuing && i < member->images->len; i++) {
        PfxLoadedImage *image = member->images->pdata[i];

        if (!holds_a_call(image))
            continue;
        image->stray_ns = 0;
        image->rescues++;
        probe.image = image->id;
        pfx_member_command(member, PFX__ENVELOPE__BODY_PROBE, &probe, image, on_probed);
        return;
    }
}

void pfx_rescue_advance(PfxPool *pool) {
    for (guint i = 0; i < pool->members->len; i++) {
        PfxMember *member = pool->members->pdata[i];

        if (pfx_agent_is_free(member->agent) && !member->agent->process->paused)
            advance_member(pool, member);
    }
}
