/* A shared library with each kind of definition that a linker treats differently. */
#include "probe.h"

const int limits[] = { 10, 20 };
int calls;
_Thread_local int exported_per_thread = 1;
static _Thread_local int own_per_thread = 2;

/* Too large for the pre-inliner, but not for the inliner. */
int replaceable(int value) {
    PROBE();
    REPORT(value);
    REPORT(value * 3);
    REPORT(value * 5);
    return value + 1;
}

/* Calls of this name reach the body above even when the other name is interposed. */
__attribute__((visibility("hidden"))) int irreplaceable(int value)
    __attribute__((alias("replaceable")));

APART int uses_replaceable(int value) {
    PROBE();
    return replaceable(value) * 2;
}

APART int uses_limits(int index) {
    PROBE();
    return limits[index] + limits[1];
}

__attribute__((visibility("protected"))) APART int protected_function(void) {
    PROBE();
    return ++calls;
}

__attribute__((visibility("hidden"))) APART int hidden_function(void) {
    PROBE();
    return ++own_per_thread * 10 + ++exported_per_thread;
}

APART int unrelated(void) {
    PROBE();
    return protected_function() * 1000 + hidden_function();
}
