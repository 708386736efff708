/* One function whose odds, trips and chain are known. The test finds its lines by their comments.
 */
#include "harness.h"

#include <unistd.h>

static volatile int trips = 50, never;
static volatile uint64_t sink;

__attribute__((noinline)) uint64_t explained(uint64_t hash, int request) {
    for (int i = 0; i < trips; i++)          /* loop */
        hash = (hash * hash + 7) * hash ^ 5; /* chain */
    if (request % 10 == 0)                   /* branch */
        sink = getpagesize() + hash;         /* rare */
    if (never)
        sink = 0; /* never */
    return hash;
}

static uint64_t work(void) {
    uint64_t hash = 1;

    for (int request = 0; request < 100; request++)
        hash = explained(hash, request);
    return hash;
}

int main(void) {
    return repeat_until_told(work);
}
