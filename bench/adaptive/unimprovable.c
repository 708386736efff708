/* Requests of heavy-tailed length, each one chain of multiplications that no compiler can shorten.
 * So new code is as fast as old code. */
#include <stdint.h>

static volatile uint64_t state = 1;

__attribute__((noinline)) void serve(void) {
    uint64_t hash = state;

#pragma clang loop unroll(disable)
    for (uint64_t steps = 2000 << __builtin_ctzll(hash >> 40 | 1 << 7); steps > 0; steps--)
        hash = hash * hash * 0x9e3779b97f4a7c15 + steps + (hash >> 32);
    state = hash;
}

int main(void) {
    for (;;)
        serve();
}
