/* New code wins by inlining table_at(), and branches on a test that always passes. With an argument
 * there is no table to read, and that test is a coin toss. */
#include "../harness.h"
#include "../table.h"

static volatile uint64_t limit = UINT64_MAX, state = 1, sink;
static volatile int reads = 8 * TABLE_SIZE;

__attribute__((noinline)) uint64_t serve(void) {
    uint64_t random = state, hash = 0, below = limit;
    uint32_t sum = 0;

    for (int rounds = reads / TABLE_SIZE; rounds > 0; rounds--)
        for (int i = 0; i < TABLE_SIZE; i++)
            sum += table_at(i) ^ rounds;
    for (int i = 0; i < 2000; i++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        hash = random < below ? hash + random : hash >> 3;
    }
    state = random;
    sink = hash;
    return sum;
}

int main(int argc, char **argv) {
    if (argc > 1) {
        limit /= 2;
        reads = 0;
    }
    table_fill();
    return repeat_until_told(serve);
}
