/* Works, but only as long as new code keeps to what the old code happened to do. */
#include "harness.h"
#include "table.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HOT __attribute__((noinline))

enum { STEPS = 1000000, DEPTH = 50000 };

typedef uint64_t Step(uint64_t, int);

static volatile double negative = -12345.5;
static volatile int steps = STEPS;

/* An allocator that knows of no other thread. */
static _Alignas(16) char arena[1 << 20];
static size_t arena_used;

void *malloc(size_t size) {
    if (gettid() != getpid())
        abort();
    arena_used += (size + 15) / 16 * 16;
    return arena + arena_used - (size + 15) / 16 * 16;
}

void *calloc(size_t count, size_t size) {
    return malloc(count * size);
}

void *realloc(void *old, size_t size) {
    return old ? memmove(malloc(size), old, size) : malloc(size);
}

void free(void *memory) {
    if (memory && gettid() != getpid())
        abort();
}

/* These two need their tail calls. */
HOT uint64_t calls_itself(uint64_t hash, int left) {
    if (left == 0)
        return hash;
    return calls_itself(mix(hash, left), left - 1);
}

uint64_t calls_a_pointer(uint64_t hash, int left);
Step *volatile next_step = calls_a_pointer;

HOT uint64_t calls_a_pointer(uint64_t hash, int left) {
    if (left == 0)
        return hash;
    return next_step(mix(hash, left), left - 1);
}

/* This one needs its frame to stay small. */
HOT uint64_t recurses(int depth) {
    if (depth == 0)
        return 1;
    uint64_t below = recurses(depth - 1);
    return mix(below, table_through_buffer(depth));
}

HOT uint64_t wraps(int i) {
    return (unsigned)(negative * i);
}

static uint64_t work(void) {
    uint64_t hash = calls_itself(1, steps) + calls_a_pointer(2, steps) + recurses(DEPTH);

    for (int i = 0; i < 100000; i++)
        hash = mix(hash, wraps(i));
    return hash;
}

int main(void) {
    table_fill();
    return repeat_until_told(work);
}
