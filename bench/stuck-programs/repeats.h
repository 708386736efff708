/* These programs never leave one call. With OPPOSITE set, their hot and cold paths change places.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile uint32_t sink;

static inline void report_repeat(uint32_t result) {
    sink = result;
    if (getenv("WORKLOAD_TIMES"))
        fprintf(stderr, "repeat-done %.6f\n", (double)clock() / CLOCKS_PER_SEC);
}
