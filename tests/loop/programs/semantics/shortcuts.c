/* Calls of the C library on seeded arguments, the usual ones and the awkward. */
#include "probe.h"

#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

static uint64_t seed = 1;

ORIGINAL static uint64_t below(uint64_t limit) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    return (seed >> 11) % limit;
}

typedef union {
    uint64_t bits;
    double value;
} Double;

ORIGINAL static double any_number(int exponent) {
    static const double special[] = { 0, INFINITY, NAN, 0x1p-1074, 0x1p-1022, 0x1p1023, 1 };
    int zeros = (int)below(53);
    Double number = { below(1ULL << 52) >> zeros << zeros | ((exponent + below(70)) % 2048) << 52 };

    if (below(20) == 0)
        number.value = special[below(sizeof special / sizeof *special)];
    number.bits ^= below(2) << 63;
    return number.value;
}

APART double remainder_of(double x, double y) {
    return fmod(x, y);
}

APART void copy(char *to, const char *from, size_t size) {
    memcpy(to, from, size);
}

APART void move(char *to, const char *from, size_t size) {
    memmove(to, from, size);
}

APART int compare(const char *left, const char *right, size_t size) {
    return memcmp(left, right, size);
}

ORIGINAL static uint64_t comparisons(void) {
    uint64_t hash = 0;

    for (int i = 0; i < 20000; i++)
        hash = mix(hash, compare("abcd", (char[]){ 'a', 'b', 'c', (char)below(256) }, 4));
    return hash;
}

ORIGINAL static uint64_t remainders(void) {
    uint64_t hash = 0;

    for (int i = 0; i < 200000; i++) {
        int exponent = below(2) ? 1000 : (int)below(2048);
        double x = any_number(exponent + 10), y = any_number(exponent);

        errno = feclearexcept(FE_ALL_EXCEPT);
        Double result = { .value = remainder_of(x, y) };
        hash = mix(mix(mix(hash, result.bits), errno), fetestexcept(FE_ALL_EXCEPT));
        hash ^= hash >> 32;
    }
    return hash;
}

static char memory[512];

ORIGINAL static uint64_t copies(void (*function)(char *to, const char *from, size_t size)) {
    static const size_t usual[] = { 24, 56, 128 };
    uint64_t hash = 0;

    for (int i = 0; i < 20000; i++) {
        for (int j = 0; j < 64; j++)
            memory[below(sizeof memory)] = (char)below(256);
        function(memory + below(256), memory + below(256), below(10) ? usual[i % 3] : below(256));
        for (size_t j = 0; j < sizeof memory; j++)
            hash = mix(hash, memory[j]);
    }
    return hash;
}

static volatile int steps_in_libraries;

ORIGINAL static void on_step(int signal, siginfo_t *info, void *context) {
    Dl_info place;

    if (dladdr((void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP], &place) &&
        strstr(place.dli_fname, ".so"))
        steps_in_libraries++;
}

ORIGINAL static void toggle_stepping(void) {
    __asm__ volatile("pushf; xorl $0x100, (%rsp); popf");
}

#define NOTE_IF_BYPASSED(name, call)                                                               \
    do {                                                                                           \
        steps_in_libraries = 0;                                                                    \
        toggle_stepping();                                                                         \
        call;                                                                                      \
        toggle_stepping();                                                                         \
        if (steps_in_libraries == 0)                                                               \
            puts("swapped " name);                                                                 \
    } while (0)

ORIGINAL static void run_cases(void) {
    REPORT(remainders());
    REPORT(comparisons());
    REPORT(copies(copy));
    REPORT(copies(move));
    sigaction(SIGTRAP, &(struct sigaction){ .sa_sigaction = on_step, .sa_flags = SA_SIGINFO },
              NULL);
    NOTE_IF_BYPASSED("fmod", volatile double result = remainder_of(1e9 + 7, 12));
    NOTE_IF_BYPASSED("memcpy", copy(memory, memory + 100, 56));
    NOTE_IF_BYPASSED("memmove", move(memory + 100, memory, 24));
}

void run_library(int unused) { /* For loader.c, which waits until this is patched. */
    run_cases();
}

int main(void) {
    run_cases();
}
