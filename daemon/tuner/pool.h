/* The processes of one program that run one binary. They share their hotspots and their code.
 * A pool outlasts them by some minutes, for the next process. Counted with g_rc_box.
 *
 * Whatever happens only changes the pool's state; pfx_pool_advance() then takes the next steps. */
#pragma once

#include "daemon/tuner/hotspots.h"
#include "daemon/tuner/member.h"
#include "daemon/tuner/trial.h"

/* Optimised code with its record. */
typedef struct {
    PfxCode *code; /* NULL for none. */
    PfxGeneration record;
    GArray *hot;     /* The offsets of the hot functions that it was built for. */
    bool faces_kept; /* Its trial is against the kept code, not the original. */
} PfxVersion;

/* Times are the pool's own_ns, so an idle program costs nothing. */
typedef struct {
    uint64_t due_ns, gap_ns;
} PfxBackoff;

#define PFX_MAX_GAP_NS (3600 * PFX_NS_PER_S)

struct PfxPool {
    PfxDaemon *daemon;
    uid_t owner;
    char *program;
    PfxFile *file;
    char *cpu;
    bool accepts[PFX_PURPOSES];
    bool is_blind; /* Its processes cannot be sampled. */
    Pfx__Swap swap;

    GPtrArray *members;
    uv_timer_t *timer; /* NULL once the pool has ended. */
    unsigned empty_ticks;
    bool is_advancing, must_advance_again;
    GPtrArray *codes; /* The latest few, by which inherited images are known. */
    GArray *interposed;
    PfxHotspots *hotspots;
    uint64_t text_offset;
    uint64_t own_ns;                     /* Sampled in this binary and in code made from it. */
    double recent_own_ns, recent_cpu_ns; /* Fading; the second is of the whole processes. */

    /* cache.c */
    unsigned recalls; /* Under way. */
    bool was_recalled, must_recall_again, is_off, is_quarantined;
    bool saw_crash; /* Whether or not the store could note it. */

    /* builds.c */
    bool is_building, wants_retry[PFX_PURPOSES];
    bool is_build_unwanted;
    bool ignores_kept; /* In the next optimised build. */
    PfxPurpose building_for;
    PfxBackoff builds[PFX_PURPOSES];
    uint64_t new_phase_ns; /* When much new hot code was first seen, or 0. */

    /* bursts.c */
    PfxCode *counting;
    uv_timer_t *burst_timer;
    unsigned early_bursts_left;
    uint64_t hurried_at_ns; /* Of the last quick series, or 0 once a build has used it. */
    GHashTable *running;    /* The functions that bursts have seen since it began. */

    /* contest.c */
    PfxVersion kept, candidate;
    PfxTrial *trial; /* Of the candidate or, without one, of the kept code again. */
    PfxMember *contestant;
    PfxBackoff retrials;

    /* forced.c */
    PfxCode *forced[PFX_PURPOSES];
    unsigned forced_builds, ticks;

    /* rescue.c */
    bool is_rescuing;
};

enum { PFX_POOL_TICK_MS = 500 };

/* Puts @member into the pool that suits it, which is made if need be. */
void pfx_pool_join(PfxMember *member, const Pfx__Inspection *inspection);
void pfx_pool_leave(PfxMember *member);
void pfx_pool_unref(PfxPool *pool);

void pfx_pool_advance(PfxPool *pool);
bool pfx_pool_is_allowed(const PfxPool *pool);
bool pfx_pool_is_settled(PfxPool *pool); /* Every member runs the code that it should. */
void pfx_pool_add_own_time(PfxMember *member, uint64_t cpu_ns);
void pfx_pool_add_code(PfxPool *pool, PfxCode *code);

/* Some code cannot be used, since other files stand in for these functions. */
void pfx_pool_add_interposed(PfxPool *pool, const Pfx__Outcome *outcome);

/* A member that can take @code, chosen at random by its recent CPU time; or NULL. */
PfxMember *pfx_pool_draw_member(const PfxPool *pool, const PfxCode *code);

PfxBatch *pfx_pool_batch(const PfxPool *pool);
void pfx_pool_log(const PfxPool *pool, pid_t pid, const char *format, ...) G_GNUC_PRINTF(3, 4);
void pfx_pool_note(const PfxPool *pool, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Sets the next time, and doubles the gap. */
void pfx_back_off(PfxBackoff *backoff, uint64_t now_ns);

/* cache.c: what the store knows of the binary. The first advances the pool when it has read. */
void pfx_pool_recall(PfxPool *pool, bool forgives);
void pfx_pool_remember_kept(PfxPool *pool);
void pfx_pool_quarantine(PfxPool *pool, pid_t pid, int signal);

/* builds.c */
void pfx_builds_init(PfxPool *pool);
void pfx_builds_advance(PfxPool *pool);
void pfx_builds_start(PfxPool *pool, PfxPurpose purpose);
void pfx_builds_retry_later(PfxPool *pool, PfxPurpose purpose);
void pfx_builds_hold_off(PfxPool *pool); /* From optimising, for a long while. */
bool pfx_builds_see_new_phase(const PfxPool *pool);

/* bursts.c */
void pfx_bursts_start(PfxPool *pool, PfxCode *code); /* Takes over @code. */
void pfx_bursts_hurry(PfxPool *pool); /* A quick series, as an optimised build needs. */
bool pfx_bursts_are_fresh(const PfxPool *pool);
void pfx_bursts_collect(PfxMember *member, const PfxLoadedImage *image, uint64_t cpu_ns);

/* contest.c */
void pfx_contest_enter(PfxPool *pool, PfxCode *code); /* Takes over @code. */
void pfx_contest_adopt(PfxPool *pool, PfxCode *code, const Pfx__KeptCode *cached); /* Likewise. */
void pfx_contest_advance(PfxPool *pool);
void pfx_contest_stop(PfxPool *pool, const char *reason);
void pfx_contest_revert(PfxPool *pool, PfxGenerationState state, const char *reason);
void pfx_version_clear(PfxVersion *version);

/* forced.c */
void pfx_forced_built(PfxPool *pool, PfxCode *code); /* Takes over @code, which may be NULL. */
void pfx_forced_advance(PfxPool *pool);
void pfx_forced_collect(PfxMember *member, uint64_t cpu_ns);
bool pfx_forced_is_ready(const PfxMember *member);

/* rescue.c */
void pfx_rescue_advance(PfxPool *pool);
