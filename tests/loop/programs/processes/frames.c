/* Stops below two recompiled functions, or works in them until its input closes. */
#include "swapped.h"

#include <stdlib.h>

static volatile int must_stop;

__attribute__((noinline)) static uint64_t inner_frame(void) {
    if (must_stop && caller_is_generated())
        abort();
    return mix(work(), 1);
}

__attribute__((noinline)) uint64_t outer_frame(void) {
    return mix(inner_frame(), 2);
}

int main(int argc, char **argv) {
    must_stop = argc > 1;
    return repeat_until_told(outer_frame) + (seed == 0);
}
