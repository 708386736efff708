/* What keeps a process from taking code safely: bans, filters, and its own plans. */
#pragma once

#include <stdbool.h>

typedef struct {
    unsigned filters; /* Of seccomp. */
    unsigned threads; /* 0 if nothing could be read. */
} PfxThreadStatus;

PfxThreadStatus pfx_thread_status(void); /* Of the caller, by open(), read() and close() alone. */

/* Whether there are more seccomp filters than a container's own. */
bool pfx_is_filtered(void);

bool pfx_forbids_new_code(void);

/* Why a thread or code that the program does not know of might break it, or NULL. */
const char *pfx_obstacle_in_imports(void);

/* For the agent. A program can put every thread under a filter, which may kill it for any call. */
int pfx_watch_confinement(void);  /* Returns the number of filters now. */
bool pfx_is_newly_confined(void); /* Ask after each wait. It calls only read(). */
