/* How one CPU's patchable entries look. These functions read code and never write it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

extern const uintptr_t pfx_arch_reach;    /* Of a direct jump, in bytes. */
extern const size_t pfx_arch_entry_bytes; /* What pfx_arch_find_site() may read. */
extern const int pfx_arch_patch_steps;
extern const int pfx_arch_aiming_step; /* By itself, it changes nothing that runs. */

/* Where the plugin would have put the patchable instruction of this function. */
uintptr_t pfx_arch_find_site(const uint8_t *function);
bool pfx_arch_is_untouched(uintptr_t site);
uintptr_t pfx_arch_after_site(uintptr_t site);
uintptr_t pfx_arch_aim(uintptr_t site); /* Where it jumps, or last did. */

typedef struct {
    uintptr_t address;
    uint8_t bytes[4];
    size_t size; /* 0 if the step has nothing to do. */
} PfxWrite;

/* One step towards making @site jump to @target or, if that is 0, fall through. A thread may run
 * the site at any moment during a step. */
PfxWrite pfx_arch_patch_step(int step, uintptr_t site, uintptr_t target);
