/* Spends three quarters of its time in one function and a quarter in another. */
#include "harness.h"

#include <unistd.h>

static volatile uint64_t seed = 1;

__attribute__((noinline)) uint64_t three_quarters(uint64_t hash) {
    for (int i = 0; i < 30000; i++)
        hash = mix(hash, hash >> 7);
    return hash;
}

__attribute__((noinline)) uint64_t one_quarter(uint64_t hash) {
    for (int i = 0; i < 10000; i++)
        hash = mix(hash, hash >> 9);
    return hash;
}

static uint64_t pass_on(uint64_t hash) {
#ifdef SWITCHES
    usleep(1);
#endif
    return hash;
}

static uint64_t work(void) {
    return pass_on(one_quarter(pass_on(three_quarters(seed))));
}

int main(void) {
    return repeat_until_told(work);
}
