/* Serves requests with known odds. Its hot loop calls into another file, so only a compiler that
 * sees both can make it fast. */
#include "harness.h"
#include "table.h"

typedef uint64_t Handler(uint64_t);

static volatile uint64_t side_effect;

static uint64_t on_read(uint64_t hash) {
    uint32_t sum = 0;

    for (int i = 0; i < TABLE_SIZE; i++)
        sum += table_at(i);
    return mix(hash, sum);
}

static uint64_t on_write(uint64_t hash) {
    side_effect = hash;
    return mix(hash, 2);
}

Handler *handlers[] = { on_read, on_read, on_read, on_write };

__attribute__((noinline)) static uint64_t serve(uint64_t hash, int request) {
    if (request % 10 == 0)
        side_effect = hash;
    return handlers[request % 4](hash);
}

static uint64_t work(void) {
    uint64_t hash = 0;

    for (int request = 0; request < 100; request++)
        hash = serve(hash, request);
    return hash;
}

int main(void) {
    table_fill();
    return repeat_until_told(work);
}
