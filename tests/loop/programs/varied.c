/* Sixteen hot functions with branches of different odds, and one of over a hundred blocks. */
#include "harness.h"

static volatile uint64_t side_effect;

#define EACH_OF_FOUR(item, n) item(n##0) item(n##1) item(n##2) item(n##3)
#define EACH(item)                                                                                 \
    EACH_OF_FOUR(item, 1) EACH_OF_FOUR(item, 2) EACH_OF_FOUR(item, 3) EACH_OF_FOUR(item, 4)

#define DEFINE_STEP(n)                                                                             \
    __attribute__((noinline)) static uint64_t step##n(uint64_t hash) {                             \
        for (uint64_t i = hash % 64; i < 100; i++) {                                               \
            hash = mix(hash, i);                                                                   \
            if (hash >> 58 < (n))                                                                  \
                side_effect = hash;                                                                \
            else if (i % 8 == (n) % 8)                                                             \
                side_effect = side_effect / (n);                                                   \
        }                                                                                          \
        return hash;                                                                               \
    }
EACH(DEFINE_STEP)

#define CASE(n)                                                                                    \
    case n:                                                                                        \
        while (hash >> 62 == 1)                                                                    \
            side_effect = hash = mix(hash, n);                                                     \
        if (hash & 256)                                                                            \
            side_effect = (n);                                                                     \
        hash = step##n(hash);                                                                      \
        break;

__attribute__((noinline)) static uint64_t dispatch(uint64_t hash, int request) {
    switch (request) {
        EACH(CASE)
    default:
        break;
    }
    return hash;
}

static uint64_t work(void) {
    uint64_t hash = 0;

    for (int request = 0; request < 500; request++)
        hash = dispatch(hash, request % 50);
    return hash;
}

int main(void) {
    return repeat_until_told(work);
}
