/* Things that recompiled C must get right, or leave alone, on two threads at once. */
#include "harness.h"
#include "table.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define HOT __attribute__((noinline))

typedef struct {
    uint64_t words[5];
} Large;

extern int absent_function(void) __attribute__((weak));

static uint32_t calls;
static _Thread_local uint64_t per_thread;
static volatile double third = 1.0 / 3;
static volatile int rounds = 2000;
const char *first_literal;
const void *stored_label;

HOT static uint64_t with_statics(void) {
    return mix(calls += 3, table_reads());
}

HOT uint64_t with_thread_locals(int i) {
    errno = 0;
    per_thread += strtoull(i % 64 ? "7" : "99999999999999999999999", NULL, 10);
    return mix(per_thread, errno);
}

HOT uint64_t with_addresses(int i);
uint64_t (*volatile own_address)(int) = with_addresses;

HOT uint64_t with_addresses(int i) {
    const char *literal = "the same bytes at the same address";

    if (!first_literal)
        first_literal = literal;
    return (literal == first_literal) + 2 * (own_address == with_addresses) +
           4 * (absent_function != NULL) + literal[i % 8];
}

HOT uint64_t with_varargs(int count, ...) {
    uint64_t hash = 0;
    va_list arguments;

    va_start(arguments, count);
    while (count-- > 0)
        hash = mix(hash, (uint64_t)va_arg(arguments, double));
    va_end(arguments);
    return hash;
}

HOT Large with_values(Large large, uint64_t unused, int i) {
    large.words[i % 5] += (uint64_t)(((unsigned __int128)large.words[0] << 64 | 5) / (i + 3));
    return large;
}

/* Fused, the product is not rounded, and the result is not 0. */
HOT uint64_t with_rounding(int i) {
    double product = third * i, residue = third * i - product;
    uint64_t bits;

    memcpy(&bits, &residue, sizeof bits);
    return bits;
}

HOT uint64_t with_dispatch(const uint8_t *code) {
    static const void *const operations[] = { &&stop, &&add, &&twice };
    uint64_t value = 1;

    goto *operations[*code++];
add:
    value += 3;
    goto *operations[*code++];
twice:
    value *= 2;
    goto *operations[*code++];
stop:
    return value;
}

HOT uint64_t with_stored_label(int i) {
    uint64_t value = i;

    if (!stored_label)
        stored_label = rounds ? &&resume : &&never;
    goto *stored_label;
never:
    value = 0;
resume:
    for (int j = 0; j < 30; j++)
        value = mix(value, value >> 3);
    return value;
}

HOT void leave(jmp_buf back, int i) {
    if (i % 3 == 0)
        longjmp(back, 1);
}

HOT uint64_t with_setjmp(int i) {
    jmp_buf back;

    if (setjmp(back))
        return 1;
    leave(back, i);
    return 2;
}

static uint64_t shared_work(void) {
    Large large = { { 1, 2, 3, 4, 5 } };
    uint64_t hash = 0;

    per_thread = 0;
    for (int i = 0; i < rounds; i++) {
        const uint8_t code[] = { 1 + i % 2, 2, 1, 1 + i % 3 % 2, 0 };

        large = with_values(large, hash, i);
        hash = mix(hash, with_thread_locals(i) + with_addresses(i) + with_varargs(2, 1.5 * i, 2.5));
        hash = mix(hash,
                   with_rounding(i) + with_dispatch(code) + with_stored_label(i) + with_setjmp(i));
    }
    return mix(hash, large.words[3]);
}

static uint64_t work(void) {
    uint64_t hash = shared_work();

    calls = 0;
    table_fill();
    for (int i = 0; i < rounds; i++)
        hash = mix(hash, with_statics());
    return mix(hash, calls);
}

static void *run_thread(void *status) {
    *(int *)status = repeat_until_told(shared_work);
    return NULL;
}

int main(void) {
    pthread_t thread;
    int thread_status;

    work(); /* Sets what the threads then only read. */
    pthread_create(&thread, NULL, run_thread, &thread_status);
    int status = repeat_until_told(work);
    pthread_join(thread, NULL);
    return status | thread_status;
}
