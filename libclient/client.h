/* What the parts of the library share. It is a guest: see docs/architecture.md for its manners. */
#pragma once

#include "libclient/profix.h"
#include "proto/protocol.pb-c.h"
#include "proto/socket.h"
#include "proto/wire.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* api.c */
typedef struct {
    bool allows_counting, allows_optimised, writes_perf_map;
    Pfx__Swap swap;
} PfxSettings;

extern PfxSettings pfx_settings;
extern atomic_uint_fast64_t pfx_progress;
extern atomic_bool pfx_paused;
int pfx_say_hello(Pfx__Hello *hello); /* Adds the name, and returns the connection. */
int pfx_start_thread(pthread_t *thread, void *(*run)(void *));

/* agent.c: the thread that carries out the daemon's commands. */
int pfx_agent_start(bool waits_for_swaps);
void pfx_agent_stop(void);

/* Whether the agent is to stop what it is doing: the daemon has gone or has said so, or the program
 * paused or lost its main thread. */
bool pfx_agent_is_interrupted(void);

/* Under a new seccomp filter, waits until the program stops the agent. Even ending a thread takes
 * calls that a filter may forbid; waiting on a futex rarely does. */
void pfx_agent_stand_still(void);

/* commands.c: returns what the daemon's command gave, or NULL without memory. */
Pfx__Outcome *pfx_obey(const Pfx__Envelope *command, const PfxFds *fds);

/* memory.c */
void pfx_memory_forget(void); /* In the child of a fork. */

/* log.c */
void pfx_log(const char *format, ...) __attribute__((format(printf, 1, 2)));
int pfx_log_start(profix_log_callback *callback, void *data);
void pfx_log_stop(void);
bool pfx_log_has_thread(void);
void pfx_log_forget(void); /* In the child of a fork. */
