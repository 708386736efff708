/* Test programs repeat one piece of work until their standard input closes, and check that every
 * repeat gives the first one's result, which original code computed. */
#pragma once

#include <poll.h>
#include <stdint.h>
#include <stdio.h>

static inline int repeat_until_told(uint64_t (*work)(void)) {
    struct pollfd input = { 0, POLLIN, 0 };
    uint64_t first = work();

    while (poll(&input, 1, 0) == 0)
        for (int i = 0; i < 20; i++)
            if (work() != first) {
                puts("wrong result");
                return 1;
            }
    printf("%016llx\n", (unsigned long long)first);
    return 0;
}

static inline uint64_t mix(uint64_t hash, uint64_t value) {
    return (hash ^ value) * 0x100000001b3 + 7;
}
