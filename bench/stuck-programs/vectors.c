/* A loop that -O2 vectorises, unless a profile calls it cold. */
#include "repeats.h"

enum { LENGTH = 2000, PASSES = 50000 };

uint32_t left[LENGTH], right[LENGTH];

__attribute__((noinline)) void blend(uint32_t *to, const uint32_t *from, int length, int opposite) {
    for (uint32_t pass = 1;; pass++) {
        if (opposite)
            for (int i = 1; i < length; i++)
                to[i] += to[i - 1] >> 1;
        else
            for (int i = 0; i < length; i++)
                to[i] += (from[i] ^ pass) >> 3;
        if (pass % PASSES == 0)
            report_repeat(to[length - 1]);
    }
}

int main(int argc, char **argv) {
    blend(left, right, LENGTH - argc, getenv("OPPOSITE") != NULL);
}
