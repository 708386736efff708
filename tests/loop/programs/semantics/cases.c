/* C that recompiled code must get right. Functions named skipped_* must be left alone. */
#include "other.h"

#include <alloca.h>
#include <errno.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint64_t words[5];
} Large;
typedef struct {
    float x;
    double y;
} Small;
typedef int Narrow __attribute__((vector_size(16)));
typedef int Wide __attribute__((vector_size(32)));

extern int absent_function(void) __attribute__((weak));
extern int absent_variable __attribute__((weak));

static volatile int one = 1;
static volatile double third = 1.0 / 3;
static int counter;
static _Thread_local uint64_t per_thread = 3;

APART static int step(void) {
    return ++counter;
}

ORIGINAL static int original_step(void) {
    return step() + counter;
}

APART uint64_t statics(void) {
    static int calls = 7;

    PROBE();
    uint64_t hash = mix(step(), calls++);
    hash = mix(hash, statics_elsewhere());
    return mix(hash, original_step());
}

ORIGINAL static uint64_t *original_per_thread(void) {
    return &per_thread;
}

APART uint64_t thread_locals(void) {
    PROBE();
    errno = 0;
    per_thread += strtoull(one ? "99999999999999999999999" : "", NULL, 10);
    return mix(mix(per_thread, errno), ++shared_per_thread) +
           (&per_thread == original_per_thread());
}

static void *run_thread(void *result) {
    *(uint64_t *)result = thread_locals();
    return NULL;
}

APART uint64_t on_another_thread(void) {
    pthread_t thread;
    uint64_t result;

    PROBE();
    pthread_create(&thread, NULL, run_thread, &result);
    pthread_join(thread, NULL);
    return result;
}

APART uint64_t variadic(int count, ...) {
    uint64_t hash = 0;
    va_list arguments;

    PROBE();
    va_start(arguments, count);
    while (count-- > 0) {
        hash = mix(hash, (uint64_t)va_arg(arguments, double));
        hash = mix(hash, va_arg(arguments, Large).words[4]);
    }
    va_end(arguments);
    return hash;
}

APART uint64_t on_the_stack(int size) {
    _Alignas(64) volatile char aligned[64];
    uint64_t hash = (uintptr_t)aligned % 64;

    PROBE();
    for (int i = 1; i < 100; i++) {
        char sized[size * i], *raw = alloca(size);

        memset(sized, i, sizeof sized);
        memset(raw, size, size);
        hash = mix(hash, sized[one] + raw[one]);
    }
    return hash;
}

APART Large by_value(Large large, uint64_t unused, Small small, Narrow narrow, long double exact) {
    PROBE();
    large.words[one] += (uint64_t)(small.x + small.y + exact) + (narrow * narrow)[3];
    large.words[4] += (uint64_t)(((unsigned __int128)large.words[0] << 64 | 5) / (one + 2));
    return large;
}

ORIGINAL static uint64_t from_original_code(void) {
    Large before = { { 1, 2, 3, 4, 5 } };
    Large after = by_value(before, 0, (Small){ 1.5F, 2.5 }, (Narrow){ 1, 2, 3, 4 }, 9.0L);

    return mix(before.words[1], after.words[1]) + variadic(2, 1.5, before, 2.5, after);
}

__attribute__((target("avx"), used, retain)) APART Wide skipped_wide_vectors(Wide wide) {
    PROBE();
    return wide + wide;
}

uint64_t addresses(void);
static const char text[] = "one copy";
static const int primes[] = { 2, 3, 5 };
static uint64_t (*volatile own_address)(void) = addresses;
static int (*volatile static_address)(void) = step;
static size_t (*volatile library_address)(const char *) = strlen;
static const char *volatile text_address = text, *volatile literal_address = "a literal";
static const int *volatile table_address = primes;
static const char *volatile seen;

APART uint64_t addresses(void) {
    PROBE();
    seen = "a literal";
    return (own_address == addresses) | (static_address == step) << 1 |
           (library_address == strlen) << 2 | (text_address == text) << 3 |
           (table_address == primes) << 4 | (literal_address == seen) << 5;
}

APART uint64_t through_a_constant_table(void) {
    PROBE();
    seen = operations[1].name;
    return (seen == operations[one].name) + 2 * (operations[1].apply == operations[one].apply) +
           4 * operations[0].apply(one);
}

APART uint64_t dispatch(const uint8_t *code) {
    static const void *const labels[] = { &&stop, &&add, &&shift };
    uint64_t value = 1;

    PROBE();
    goto *labels[*code++];
add:
    value += 3;
    goto *labels[*code++];
shift:
    value *= 2;
    goto *labels[*code++];
stop:
    return value;
}

APART uint64_t skipped_stored_label(void) {
    static const void *volatile resume;

    PROBE();
    if (!resume)
        resume = one ? &&first : &&second;
    goto *resume;
first:
    resume = &&second;
    return 1;
second:
    return 2;
}

APART void jumps_back(jmp_buf back) {
    PROBE();
    longjmp(back, 3);
}

APART uint64_t skipped_setjmp(void) {
    jmp_buf back;

    PROBE();
    if (setjmp(back))
        return 1;
    jumps_back(back);
    return 2;
}

__attribute__((weak)) int overridden(void) {
    return 1;
}

__attribute__((weak)) int skipped_weak(void) {
    PROBE();
    return 3;
}

APART uint64_t weak_symbols(void) {
    PROBE();
    return overridden() + 10 * skipped_weak() + 100 * (absent_function ? absent_function() : 4) +
           1000 * (&absent_variable ? absent_variable : 5);
}

static int (*volatile alias_address)(int) = twice_alias;

APART uint64_t aliases_and_ifuncs(void) {
    PROBE();
    return twice_alias(one) + 10 * (alias_address == twice) - 100 * chosen_at_load(one);
}

APART uint64_t skipped_assembly(uint64_t value) {
    PROBE();
    __asm__("bswap %0" : "+r"(value));
    return value;
}

static uint64_t bits_of(double value) {
    uint64_t bits;

    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Fusing the multiply, or adding in another order, changes the result. */
APART uint64_t floating_point(int count) {
    double product = third * count, residue = third * count - product, sum = 0;
    float narrow = 0;

    PROBE();
    for (int i = 1; i < count; i++) {
        sum += 1.0 / i;
        narrow = narrow * 0.9F + (float)i;
    }
    return mix(mix(bits_of(residue), bits_of(sum)), bits_of(narrow + sin(sum) + pow(sum, third)));
}

APART uint64_t rounding_mode(void) {
#pragma STDC FENV_ACCESS ON
    PROBE();
    fesetround(FE_UPWARD);
    double up = one / 3.0;
    fesetround(FE_TONEAREST);
    return bits_of(up) - bits_of(one / 3.0);
}

int main(void) {
    static const uint8_t code[] = { 1, 2, 2, 1, 0 };

    for (int round = 0; round < 2; round++) {
        REPORT(statics());
        REPORT(thread_locals());
        REPORT(on_another_thread());
        REPORT(on_the_stack(one * 24));
        REPORT(from_original_code());
        REPORT(addresses());
        REPORT(through_a_constant_table());
        REPORT(dispatch(code + one - 1));
        REPORT(skipped_stored_label());
        REPORT(skipped_setjmp());
        REPORT(weak_symbols());
        REPORT(aliases_and_ifuncs());
        REPORT(skipped_assembly(one));
        REPORT(floating_point(one * 1001));
        REPORT(rounding_mode());
    }
    return 0;
}
