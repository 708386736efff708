/* Work that can tell whether it ran as generated code. */
#pragma once

#include "../harness.h"

#include <dlfcn.h>

/* It reads its return address, so it is never recompiled itself. */
__attribute__((noinline)) static int caller_is_generated(void) {
    struct dl_find_object object;

    return _dl_find_object(__builtin_return_address(0), &object) != 0;
}

static _Thread_local volatile int ran_swapped;
static volatile uint64_t seed = 1;

__attribute__((noinline)) static uint64_t work(void) {
    uint64_t hash = seed;

    for (int i = 0; i < 2000; i++)
        hash = mix(hash, hash >> 7);
    ran_swapped = caller_is_generated();
    return hash;
}
