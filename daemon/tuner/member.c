#include "daemon/tuner/member.h"

#include "daemon/tuner/pool.h"

enum { IMAGES_REMEMBERED = 8 };

static void free_image(void *data) {
    PfxLoadedImage *image = data;

    g_clear_pointer(&image->counters, pfx_counter_reader_free);
    pfx_code_unref(image->code);
    g_free(image);
}

PfxMember *pfx_member_new(PfxAgent *agent, PfxFile *file, uint64_t address) {
    PfxMember *member = g_rc_box_new(PfxMember);

    *member = (PfxMember){ g_rc_box_acquire(agent),
                           NULL,
                           pfx_file_ref(file),
                           address,
                           g_ptr_array_new_with_free_func(free_image),
                           .cpu_ns = pfx_cpu_ns_of(agent->process->pid) };
    return member;
}

static void clear_member(void *data) {
    PfxMember *member = data;

    g_ptr_array_unref(member->images);
    pfx_code_unref(member->continuation);
    pfx_file_unref(member->file);
    pfx_agent_unref(member->agent);
}

void pfx_member_unref(PfxMember *member) {
    g_rc_box_release_full(member, clear_member);
}

bool pfx_member_is_mapped(const PfxMember *member) {
    const PfxFile *file = pfx_mappings_file_at(member->agent->process->mappings, member->address);

    return file && pfx_file_is_same(file, member->file);
}

PfxLoadedImage *pfx_member_add_image(PfxMember *member, PfxCode *code, uint32_t id) {
    PfxLoadedImage *image = g_new(PfxLoadedImage, 1);
    GPtrArray *images = member->images;

    if (images->len >= IMAGES_REMEMBERED)
        g_ptr_array_remove_index(images,
                                 ((PfxLoadedImage *)images->pdata[0])->code->id == member->kept);
    *image = (PfxLoadedImage){ g_rc_box_acquire(code), .id = id };
    g_ptr_array_add(images, image);
    return image;
}

PfxLoadedImage *pfx_member_find_image(const PfxMember *member, uint64_t code) {
    for (guint i = member->images->len; i-- > 0;)
        if (((PfxLoadedImage *)member->images->pdata[i])->code->id == code)
            return member->images->pdata[i];
    return NULL;
}

bool pfx_member_refused(const PfxMember *member, const PfxCode *code) {
    const PfxLoadedImage *image = pfx_member_find_image(member, pfx_code_id(code));

    return member->cannot_patch || member->agent->is_confined || (image && image->id == 0);
}

bool pfx_member_can_work(const PfxMember *member, const PfxCode *code) {
    return member->activity >= PFX_NS_PER_MS && !member->agent->process->paused &&
           !pfx_member_refused(member, code) &&
           (!member->is_full || pfx_member_find_image(member, pfx_code_id(code)));
}

PfxLoadedImage *pfx_member_ready_image(PfxMember *member, PfxCode *code) {
    PfxLoadedImage *image = pfx_member_find_image(member, code->id);

    if (!pfx_agent_is_free(member->agent) || pfx_member_refused(member, code))
        return NULL;
    if (image && (image->counters || !pfx_code_is_counting(code)))
        return image;
    pfx_member_load(member, code, 0);
    return NULL;
}

void pfx_member_release(PfxMember *member, const Pfx__Outcome *outcome) {
    PfxAgent *agent = member->agent;

    agent->is_busy = false;
    member->is_full |= outcome->is_full;
    if (outcome->is_stale) {
        g_ptr_array_set_size(member->images, 0);
        member->kept = 0;
    }
    /* The others first, so that one binary's trial does not shut them out. */
    for (guint i = 0; i < agent->members->len; i++)
        if (agent->members->pdata[i] != member)
            pfx_pool_advance(((PfxMember *)agent->members->pdata[i])->pool);
    if (member->pool)
        pfx_pool_advance(member->pool);
}

static void on_outcome(const Pfx__Outcome *outcome, void *data) {
    PfxMember *member = data;

    member->command = PFX__ENVELOPE__BODY__NOT_SET;
    if (member->pool)
        member->done(member, outcome);
    pfx_member_release(member, outcome);
    pfx_member_unref(member);
}

void pfx_member_command(PfxMember *member, Pfx__Envelope__BodyCase kind, void *command,
                        PfxLoadedImage *image, PfxMemberDone *done) {
    member->agent->is_busy = true;
    member->command = kind;
    member->commanded_image = image;
    member->done = done;
    pfx_agent_command(member->agent, kind, command, NULL, on_outcome, g_rc_box_acquire(member));
}

static void on_kept(PfxMember *member, const Pfx__Outcome *outcome) {
    const PfxLoadedImage *image = member->commanded_image;
    pid_t pid = member->agent->process->pid;

    if (outcome->is_stale || member->kept == (image ? image->code->id : 0))
        return;
    if (*outcome->error) {
        member->cannot_patch = true;
        pfx_pool_log(member->pool, pid, "cannot switch code: %s", outcome->error);
        return;
    }
    member->kept = image ? image->code->id : 0;
    if (!image)
        pfx_pool_log(member->pool, pid, "back to the original code");
    else if (!member->has_swapped)
        pfx_pool_log(member->pool, pid, "installed %u functions", image->code->object->functions);
    member->has_swapped = image && member->pool->swap != PFX__SWAP__SWAP_NONE;
}

bool pfx_member_keep(PfxMember *member, PfxCode *code) {
    Pfx__Keep keep = PFX__KEEP__INIT;
    PfxLoadedImage *image = NULL;

    if (member->command != PFX__ENVELOPE__BODY_KEEP &&
        ((member->kept == pfx_code_id(code) && !(code && member->may_be_reloaded)) ||
         pfx_member_refused(member, code)))
        return true;
    if (code ? !(image = pfx_member_ready_image(member, code)) : !pfx_agent_is_free(member->agent))
        return false;
    member->may_be_reloaded = false;
    keep.module = member->address;
    keep.image = image ? image->id : 0;
    pfx_member_command(member, PFX__ENVELOPE__BODY_KEEP, &keep, image, on_kept);
    return false;
}

bool pfx_member_is_on_detour(const PfxMember *member) {
    return member->command == PFX__ENVELOPE__BODY_BURST ||
           member->command == PFX__ENVELOPE__BODY_TRIAL;
}
