/* One binary in one process, and the code that the process holds for it. Counted with g_rc_box. */
#pragma once

#include "daemon/tuner/agent.h"
#include "daemon/tuner/code.h"
#include "daemon/tuner/counters.h"

typedef struct PfxPool PfxPool;

/* Code that a process has mapped. Nothing runs it until a burst, a trial or a keep. */
typedef struct {
    PfxCode *code;
    uint32_t id;                /* 0 if the process could not take it. */
    PfxCounterReader *counters; /* For counting code that this process did not inherit. */
    uint64_t stray_ns;          /* Sampled in it while no entry led there. */
    unsigned rescues;
} PfxLoadedImage;

typedef struct PfxMember PfxMember;

/* Called if the member is still in its pool. */
typedef void PfxMemberDone(PfxMember *member, const Pfx__Outcome *outcome);

struct PfxMember {
    PfxAgent *agent;
    PfxPool *pool; /* NULL once it has left. */
    PfxFile *file;
    uint64_t address;
    GPtrArray *images;    /* The latest few. */
    uint64_t kept;        /* The id of the code that its entries lead to; 0 for the original. */
    bool is_new;          /* Its pool has not advanced since it joined. */
    bool may_be_reloaded; /* At the same address, which only another command to keep would show. */
    bool cannot_patch, is_full;
    bool has_swapped; /* Forced code has been in place. */

    double activity;      /* Its recent CPU time in this binary, fading. */
    uint64_t cpu_ns;      /* Of the process, at the pool's last tick. */
    uint64_t burst_at_ns; /* The same, at its last burst. */

    PfxCode *continuation; /* Waiting to be loaded, for the loops of the image `rescued`. */
    uint32_t rescued;

    Pfx__Envelope__BodyCase command; /* Under way. */
    PfxLoadedImage *commanded_image;
    PfxMemberDone *done;
};

PfxMember *pfx_member_new(PfxAgent *agent, PfxFile *file, uint64_t address);
void pfx_member_unref(PfxMember *member);

bool pfx_member_is_mapped(const PfxMember *member);

PfxLoadedImage *pfx_member_add_image(PfxMember *member, PfxCode *code, uint32_t id);
PfxLoadedImage *pfx_member_find_image(const PfxMember *member, uint64_t code);
bool pfx_member_refused(const PfxMember *member, const PfxCode *code);

bool pfx_member_can_work(const PfxMember *member, const PfxCode *code); /* It is active too. */

/* The image of @code if the process has it and is free for a command. Otherwise NULL, and the load
 * begins if it can; the pool advances when that ends. */
PfxLoadedImage *pfx_member_ready_image(PfxMember *member, PfxCode *code);

/* The process must be free. @image, which may be NULL, is member->commanded_image meanwhile. */
void pfx_member_command(PfxMember *member, Pfx__Envelope__BodyCase kind, void *command,
                        PfxLoadedImage *image, PfxMemberDone *done);

/* Takes a step towards running @code, or the original for NULL. Returns true if there is none left
 * to take. */
bool pfx_member_keep(PfxMember *member, PfxCode *code);

bool pfx_member_is_on_detour(const PfxMember *member); /* In a burst or a trial. */

/* Ends a command or a load: frees the process, and lets its pools go on. */
void pfx_member_release(PfxMember *member, const Pfx__Outcome *outcome);

/* loader.c: reserves, links and loads. With @rescued, @code continues the loops of that image. */
void pfx_member_load(PfxMember *member, PfxCode *code, uint32_t rescued);
