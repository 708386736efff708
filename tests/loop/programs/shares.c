/* Spends three quarters of its time in one function and a quarter in another. */
#include "harness.h"

#include <unistd.h>

static volatile uint64_t seed = 1;

__attribute__((noinline)) uint64_t three_quarters(uint64_t hash) {
    for (int i = 0; i < 30000; i++)
        hash = mix(hash, hash >> 7);
    return hash;
}

/* A timer misses the first microseconds after a sleep, so then all calls take equally long. */
#ifdef SWITCHES
enum { SHORT_LOOP = 30000 };
#else
enum { SHORT_LOOP = 10000 };
#endif

__attribute__((noinline)) uint64_t one_quarter(uint64_t hash) {
    for (int i = 0; i < SHORT_LOOP; i++)
        hash = mix(hash, hash >> 9);
    return hash;
}

static uint64_t work(void) {
#ifdef SWITCHES
    uint64_t hash = seed;

    for (int call = 0; call < 4; call++) {
        usleep(1);
        hash = call < 3 ? three_quarters(hash) : one_quarter(hash);
    }
    return hash;
#else
    return one_quarter(three_quarters(seed));
#endif
}

int main(void) {
    return repeat_until_told(work);
}
