/* A process, pinned so that its pid cannot come to mean another. */
#pragma once

#include "daemon/daemon.h"
#include "daemon/mappings.h"

typedef struct PfxSession PfxSession;
typedef struct PfxAgent PfxAgent;

typedef struct {
    uint64_t cpu_ns, switches; /* The second only of the threads that are left. */
    unsigned threads;
} PfxUsage;

typedef struct {
    pid_t pid;
    uid_t owner; /* Whose profile it goes into. */
    int pidfd, proc_dir;
    PfxMappings *mappings;

    /* Its session's. */
    PfxSession *session;
    char *program;
    uv_poll_t *exit_watch;
    uint64_t refreshed_in_drain;
    bool has_mapped_code; /* Since its tuner last looked. */
    uint64_t samples;     /* Since the rate was last considered. */
    PfxUsage usage;       /* When context switches were last counted. */
    bool paused;
    bool detached;   /* Its samples still arrive while relatives are profiled, and are dropped. */
    PfxAgent *agent; /* While it accepts code. */
} PfxProcess;

/* Fails unless @owner is root or could debug the process. */
PfxProcess *pfx_process_open(pid_t pid, uid_t owner, GError **error);
void pfx_process_free(PfxProcess *process);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxProcess, pfx_process_free)

/* Whether it is still there and its owner's: it may have run a set-user-ID program since. */
bool pfx_process_is_owned(PfxProcess *process);

void pfx_process_read_mappings(PfxProcess *process, const GPtrArray *generated);

/* Append pid_t values. */
void pfx_process_list_threads(const PfxProcess *process, GArray *threads);
void pfx_thread_list_children(pid_t thread, GArray *children);

uint64_t pfx_cpu_ns_of(pid_t pid); /* 0 once it has gone. */
PfxUsage pfx_process_usage(const PfxProcess *process);
char *pfx_process_file_name(const PfxProcess *process);

unsigned pfx_thread_seccomp_filters(pid_t thread);
unsigned pfx_process_fewest_seccomp_filters(const PfxProcess *process); /* Among its threads. */

/* The signal of a fault or an abort that is ending it, or has; else 0. */
int pfx_process_crash_signal(const PfxProcess *process);

/* The start is in clock ticks since boot. */
bool pfx_process_lineage(pid_t pid, pid_t *parent, uint64_t *start);
uint64_t pfx_clock_ticks_now(void);
