/* Macros can rename all three functions, and give the first two other symbols. */
#include "work.h"

#include <stdint.h>
#include <time.h>

#ifndef LINKAGE
#define LINKAGE
#endif
#ifndef THREE_QUARTERS
#define THREE_QUARTERS "three_quarters"
#define ONE_QUARTER "one_quarter"
#endif

static volatile uint64_t state = 1;

static inline uint64_t step(uint64_t hash) {
    return (hash ^ hash >> 7) * 0x100000001b3 + 7;
}

__attribute__((noinline)) LINKAGE void three_quarters(void) __asm__(THREE_QUARTERS);
__attribute__((noinline)) LINKAGE void one_quarter(void) __asm__(ONE_QUARTER);

void three_quarters(void) {
    uint64_t hash = state;

    for (int i = 0; i < 90000; i++)
        hash = step(hash);
    state = hash;
}

void one_quarter(void) {
    uint64_t hash = state;

    for (int i = 0; i < 30000;
         i++) /* Nothing is inlined here, so split DWARF says nothing of it. */
        hash = (hash ^ hash >> 9) * 0x100000001b3 + 7;
    state = hash;
}

static long thread_cpu_us(void) {
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* One after the other, so that the shares of regular samples owe nothing to chance. */
void work_for(int cpu_ms) {
    long start = thread_cpu_us();

    while (thread_cpu_us() < start + 750L * cpu_ms)
        three_quarters();
    while (thread_cpu_us() < start + 1000L * cpu_ms)
        one_quarter();
}
