/* Two tests, of which one always passes and the other is a coin toss. An argument swaps them, so
 * that a profile taken with it makes the compiler branch on the coin. */
#include <stdint.h>

static volatile uint64_t state = 1, sink;
static volatile uint64_t limits[] = { UINT64_MAX, UINT64_MAX / 2 };

__attribute__((noinline)) void serve(uint64_t first_limit, uint64_t second_limit) {
    uint64_t random = state, hash = 0;

    for (int i = 0; i < 2000; i++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        hash = random < first_limit ? hash + random : hash >> 3;
        hash = random * 31 < second_limit ? hash ^ random : hash << 1;
    }
    state = random;
    sink = hash;
}

int main(int argc, char **argv) {
    for (;;)
        serve(limits[argc > 1], limits[argc == 1]);
}
