/* One sampler and the processes under it: the one that was registered, and its descendants. */
#pragma once

#include "daemon/pacing.h"
#include "daemon/sampler/changes.h"

typedef enum {
    PFX_NAMED_AFTER_FILE,
    PFX_NAMED_AFTER_COMMAND, /* By profixctl, for whatever that command goes on to run. */
    PFX_NAMED_BY_PROGRAM,
    PFX_NAMED_BY_OPERATOR,
} PfxNameSource;

struct PfxSession {
    PfxDaemon *daemon;
    uid_t owner;
    char *program;
    PfxNameSource name_source;

    PfxSampler *sampler; /* NULL while it rests, as is the next. */
    PfxChanges *changes;
    const char *sampler_name;
    bool is_blind; /* Perf events are forbidden, so it has no sampler at all. */
    PfxPace pace;
    uint64_t started; /* In clock ticks. */
    GPtrArray *processes;
    GPtrArray *generated; /* Code that forked processes share; see mappings.h. */
    PfxFile *nowhere;
    uv_timer_t *timer;
    uint64_t drains;
};

typedef enum {
    PFX_OWN_SESSION = 1,   /* Otherwise it stays in, or joins, a session that covers it. */
    PFX_FROM_EXEC = 2,     /* It is about to become the program. */
    PFX_MAY_TAKE_CODE = 4, /* So bursts can stand in for samples. */
} PfxFollowFlags;

PfxProcess *pfx_follow_process(PfxDaemon *daemon, pid_t pid, uid_t owner, unsigned flags,
                               GError **error);

/* Files what is sampled from now on under @name, unless the present name has a firmer source. */
void pfx_name_process(PfxProcess *process, const char *name, PfxNameSource source);
void pfx_pause_process(PfxProcess *process, bool paused);
void pfx_detach_process(PfxProcess *process);
void pfx_refresh_process(PfxProcess *process);

void pfx_note_obstacle(const PfxProcess *process, const char *obstacle); /* To taking code. */

/* Each takes over processes that the session's sampler covers. */
PfxProcess *pfx_session_adopt(PfxSession *session, PfxProcess *process);
void pfx_session_adopt_all(PfxSession *session, GPtrArray *processes);

bool pfx_session_is_paused(const PfxSession *session);
