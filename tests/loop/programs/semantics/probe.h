/* Test programs print a result for each case, and say which functions ran as generated code. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

void probe(const char *function); /* Prints "swapped FUNCTION" if generated code calls it. */
void report(const char *name, uint64_t result);

#ifdef __cplusplus
}
#endif

/* The barrier keeps this from becoming a tail call. */
#define PROBE()                                                                                    \
    do {                                                                                           \
        probe(__func__);                                                                           \
        __asm__ volatile("");                                                                      \
    } while (0)
#define REPORT(call) report(#call, (call))

#define APART __attribute__((noinline))
#define ORIGINAL __attribute__((noinline, optnone)) /* Never recompiled. */

static inline uint64_t mix(uint64_t hash, uint64_t value) {
    return (hash ^ value) * 0x100000001b3 + 7;
}
