/* Redirects function entries while other threads run them. Only the agent calls these, apart from
 * the fork handlers. */
#pragma once

#include "libclient/image.h"

int pfx_patch_learn(const PfxImage *image); /* Before any of its entries is used. */
bool pfx_patch_knows(uintptr_t site);

/* A burst or a trial lies between these. The second goes back to the kept code. */
int pfx_patch_begin(void);
int pfx_patch_end(void);

/* Sends calls to @image, or to the original code if it is NULL. With @trial, calls of that image's
 * units pass through its thunks first. */
int pfx_patch_route(const PfxImage *image, const PfxImage *trial);

int pfx_patch_count(const PfxImage *image); /* Starts its counters, until pfx_patch_end(). */
int pfx_patch_keep(const PfxImage *image);

void pfx_patch_before_fork(void);
void pfx_patch_after_fork(void);
void pfx_patch_after_fork_in_child(void);
