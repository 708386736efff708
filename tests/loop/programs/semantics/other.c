#include "other.h"

static int counter = 100;
_Thread_local int shared_per_thread = 5;

APART static int step(void) {
    return counter += 10;
}

uint64_t statics_elsewhere(void) {
    PROBE();
    return step();
}

int overridden(void) {
    return 2;
}

int twice(int value) {
    return 2 * value;
}

int twice_alias(int value) __attribute__((alias("twice")));

static int negate(int value) {
    return -value;
}

static int (*choose(void))(int) {
    return negate;
}

int chosen_at_load(int value) __attribute__((ifunc("choose")));

/* No code in this file refers to the table or its strings. */
const Operation operations[2] = { { "twice", twice }, { "negate", negate } };
