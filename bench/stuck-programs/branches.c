/* A loop of branches and small calls, which -O2 inlines unless a profile calls them cold. */
#include "repeats.h"

enum { LENGTH = 512, STEPS = 1 << 23 };

unsigned char kinds[LENGTH];
uint32_t table[256];

uint32_t look_up(uint32_t key) {
    uint32_t slot = key & 255;

    if (table[slot] == 0)
        table[slot] = key | 1;
    return table[slot] > key ? table[slot] - key : key + slot;
}

uint32_t scramble(uint32_t key) {
    for (int i = 0; i < 4; i++)
        key += look_up(i * 17) ^ key >> 5;
    return key;
}

__attribute__((noinline)) uint32_t record(uint32_t key) {
    return ++table[key >> 24];
}

__attribute__((noinline)) void serve(void) {
    uint32_t state = 1;

    for (uint32_t step = 1;; step++) {
        unsigned kind = kinds[step % LENGTH];

        if (kind == 0)
            state += look_up(step);
        else if (kind == 1)
            state ^= scramble(step);
        else if (kind == 2)
            state += record(step);
        else
            state = state * 33 + kind;
        if (step % STEPS == 0)
            report_repeat(state);
    }
}

int main(void) {
    for (int i = 0; i < LENGTH; i++)
        kinds[i] = getenv("OPPOSITE") ? 3 : i % 7 % 3;
    serve();
}
