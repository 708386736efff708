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
extern atomic_uint_fast64_t pfx_progress;
extern atomic_bool pfx_paused;
extern bool pfx_allows_counting, pfx_allows_optimised;
int pfx_say_hello(bool accepts_code); /* Returns the connection. */
int pfx_start_thread(pthread_t *thread, void *(*run)(void *));

/* agent.c: the thread that carries out the daemon's commands. */
int pfx_agent_start(void);
void pfx_agent_stop(void);
void pfx_agent_forget(void); /* In the child of a fork. */

/* Sleeps on the agent's thread. Returns false, early, once the agent is to stop what it is doing:
 * the daemon has gone, or the program paused or lost its main thread. */
bool pfx_agent_sleep(uint64_t ns);

/* memory.c */
void pfx_memory_forget(void); /* In the child of a fork. */

/* log.c */
void pfx_log(const char *format, ...) __attribute__((format(printf, 1, 2)));
int pfx_log_start(profix_log_callback *callback, void *data);
void pfx_log_stop(void);
void pfx_log_forget(void); /* In the child of a fork. */
