/* Redirects function entries while other threads run them. Only the agent calls these, apart from
 * the fork handlers. */
#pragma once

#include "libclient/image.h"

/* First of all, since a process that has dropped privileges may no longer open its own memory. */
int pfx_patch_open(void);

/* The agent holds this lock except while it waits, so that a fork sees no half-made change. */
void pfx_patch_lock(void);
void pfx_patch_unlock(void);

int pfx_patch_learn(const PfxImage *image); /* Before any of its entries is used. */
int pfx_patch_mark(uintptr_t site);         /* Gives it an aim of its own, and no jump. */

/* Sends calls to @image for good, or to the original code if it is NULL. */
int pfx_patch_keep(PfxModule *module, const PfxImage *image);

/* Where calls go for a moment, in a burst or a slice of a trial. */
typedef struct {
    PfxModule *module;
    const PfxImage *image; /* NULL for the original code. */
    const PfxImage *trial; /* If set, calls of its units pass through its thunks first. */
    bool is_counting;
} PfxDetour;

int pfx_patch_detour(const PfxDetour *detour);
int pfx_patch_end_detour(void);

/* A child has no agent to end its parent's detour, so this suspends the detour for each fork. */
int pfx_patch_sleep(uint64_t ns);

void pfx_patch_before_fork(void);
void pfx_patch_after_fork(void);
void pfx_patch_after_fork_in_child(void);
