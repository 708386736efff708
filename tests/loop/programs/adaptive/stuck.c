/* Each scenario carries something awkward through the loop that it is stuck in. */
#include "stuck.h"

#include <stdarg.h>

#define NOINLINE __attribute__((noinline))

typedef struct {
    uint64_t words[6];
} Big;

typedef float Floats __attribute__((vector_size(16)));

static uint64_t *volatile shared;
static _Thread_local uint64_t per_thread;

NOINLINE static uint64_t stir(uint64_t *words, int count, uint64_t hash) {
    for (int i = 0; i < count; i++)
        hash = mix(hash, words[i] += hash);
    return hash;
}

static uint64_t arithmetic(void) {
    uint64_t hash = 1;
    unsigned __int128 wide = 3;
    long double precise = 0.25L;
    Floats lanes = { 1, 2, 3, 4 };
    double real = 0.1;

    for (int round = 0; round < rounds; round++) {
        uint64_t salt = mix(hash, round), bits;

        do {
            CHURN(hash);
            real = real * 0.999 + (double)(hash >> 40) * 0.1;
            precise = precise / 3 + real;
            lanes = lanes * 0.7F + (float)real;
            wide = wide * 5 + salt + per_thread++;
            memcpy(&bits, &real, sizeof bits);
            hash = mix(hash, bits);
        } while (keep_going());
        hash = mix(hash, salt + (uint64_t)(wide >> 64) + (uint64_t)precise + (uint64_t)lanes[2]);
    }
    return hash;
}

/* Locals that are in use, one that is reached only through memory, and two that share a slot. */
static uint64_t locals(void) {
    uint64_t hash = 1, lasting[4] = { 1, 2, 3, 4 }, hidden = 5;

    shared = &hidden;
    for (int round = 0; round < rounds; round++) {
        uint64_t varying[rounds + round];

        memset(varying, round, sizeof varying);
        do {
            CHURN(hash);
            if (hash & 1) {
                uint64_t brief[8] = { hash };
                hash = stir(brief, 8, hash);
            } else {
                uint64_t brief[rounds];
                memset(brief, 1, sizeof brief);
                hash = stir(brief, rounds, hash);
            }
            hash = stir(lasting, 4, stir(varying, rounds, hash)) + (*shared += hash);
        } while (keep_going());
    }
    hash += *shared;
    shared = NULL;
    return hash;
}

NOINLINE Big with_structs(Big big) {
    Big result = { { 1 } };

    for (int round = 0; round < rounds; round++)
        do {
            CHURN(result.words[0]);
            result.words[passes % 6] += stir(big.words, 6, result.words[0]);
        } while (keep_going());
    return result;
}

static uint64_t structs(void) {
    Big big = with_structs((Big){ { 1, 2, 3, 4, 5, 6 } });

    return stir(big.words, 6, 0);
}

NOINLINE static uint64_t with_varargs(int count, ...) {
    uint64_t hash = 1;
    va_list list, copy;

    va_start(list, count);
    do {
        CHURN(hash);
        va_copy(copy, list);
        for (int i = 0; i < count; i++)
            hash = mix(hash, va_arg(copy, int));
        hash = mix(hash, (uint64_t)va_arg(copy, double));
        va_end(copy);
    } while (keep_going());
    va_end(list);
    return hash;
}

static uint64_t varargs(void) {
    return with_varargs(8, 1, 2, 3, 4, 5, 6, 7, 8, 9.5);
}

/* A continuation has no variable arguments of its own to start on. */
NOINLINE static uint64_t with_late_varargs(int count, ...) {
    uint64_t hash = 1;
    va_list list;

    do
        CHURN(hash);
    while (keep_going());
    va_start(list, count);
    hash = mix(hash, va_arg(list, int));
    va_end(list);
    return hash;
}

static uint64_t late_varargs(void) {
    return with_late_varargs(1, 42);
}

/* The chain of calls after the loop is far deeper than a stack. */
NOINLINE uint64_t pong(uint64_t hash, int left);

NOINLINE uint64_t ping(uint64_t hash, int left) {
    while (keep_going())
        CHURN(hash);
    if (left == 0)
        return hash;
    __attribute__((musttail)) return pong(hash + 1, left - 1);
}

NOINLINE uint64_t pong(uint64_t hash, int left) {
    __attribute__((musttail)) return ping(hash * 3, left);
}

static uint64_t tail_calls(void) {
    return ping(1, 1000000 * rounds);
}

NOINLINE static uint64_t interpret(const unsigned char *code, uint64_t hash, int depth) {
    static const void *const operations[] = { &&add, &&churn, &&nest, &&repeat, &&end };
    static const unsigned char nested[] = { 0, 0, 4 };
    const unsigned char *next = code;

    goto *operations[*next++];
add:
    hash += next - code;
    goto *operations[*next++];
churn:
    CHURN(hash);
    goto *operations[*next++];
nest:
    hash = depth > 0 ? interpret(nested, hash, depth - 1) * 3 : hash;
    goto *operations[*next++];
repeat:
    next = keep_going() ? code : next;
    goto *operations[*next++];
end:
    return hash;
}

static uint64_t labels(void) {
    static unsigned char code[] = { 0, 1, 2, 0, 3, 0, 4 };

    code[0] = rounds - 3;
    return interpret(code, 1, rounds);
}

static uint64_t two_ways_in(void) {
    uint64_t hash = rounds;

    if (hash & 1)
        goto second;
first:
    CHURN(hash);
second:
    CHURN(hash);
    hash += 3;
    if (keep_going())
        goto first;
    return hash;
}

int main(int argc, char **argv) {
    static const Scenario scenarios[] = {
        { "arithmetic", arithmetic }, { "locals", locals },
        { "structs", structs },       { "varargs", varargs },
        { "tail_calls", tail_calls }, { "late_varargs", late_varargs },
        { "labels", labels },         { "two_ways_in", two_ways_in },
    };

    return run_scenario(scenarios, argc, argv);
}
