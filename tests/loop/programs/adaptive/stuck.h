/* A call that stays in a loop for as long as keep_going() says. That is until standard input
 * closes, or for the number of passes in the second argument, so that a run can be repeated. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const char *name;
    uint64_t (*run)(void);
} Scenario;

static uint64_t passes, last_pass = UINT64_MAX;
static volatile int rounds = 3; /* Of the loop around the one that is stuck. */

/* Answers each byte of input with the address of its caller. */
__attribute__((noinline, optnone)) static bool keep_going(void) {
    struct pollfd input = { 0, POLLIN, 0 };
    char byte;

    if (passes == last_pass)
        return false;
    if (++passes % 256 != 0 || last_pass != UINT64_MAX || poll(&input, 1, 0) == 0)
        return true;
    if (read(0, &byte, 1) == 1)
        dprintf(1, "%p\n", __builtin_return_address(0));
    else
        last_pass = passes;
    return true;
}

static inline uint64_t mix(uint64_t hash, uint64_t value) {
    return (hash ^ value ^ hash >> 31) * 0x100000001b3 + 7;
}

/* Enough work in the loop itself that samples fall there. */
#define CHURN(hash)                                                                                \
    for (int churned = 0; churned < 100; churned++)                                                \
    (hash) = mix(hash, churned)

static inline int run_scenario(const Scenario *scenarios, int argc, char **argv) {
    while (strcmp(scenarios->name, argv[1]) != 0)
        scenarios++;
    if (argc > 2)
        last_pass = strtoull(argv[2], NULL, 10);
    uint64_t result = scenarios->run();
    printf("%llu %016llx\n", (unsigned long long)passes, (unsigned long long)result);
    return 0;
}
