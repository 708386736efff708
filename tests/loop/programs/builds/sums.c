#include "../semantics/probe.h"

static _Thread_local int calls;
static const char *const names[] = { "even", "odd" };

APART uint64_t sum_of_squares(int count) {
    uint64_t sum = calls++;

    PROBE();
    for (uint64_t i = 0; i < (uint64_t)count; i++)
        sum = mix(sum, i * i);
    report(names[sum % 2], calls);
    return sum;
}

#ifdef WITH_DEAD_CODE /* Links only if the linker drops all of this. */
extern int missing_variable;
extern _Thread_local int missing_per_thread;
void missing_function(void), missing_callback(void);

void (*const dead_table[])(void) = { missing_function, missing_callback };
static void (*dead_pointer)(void) = missing_callback;
int dead_array[1000];

APART static void dead_helper(int index) {
    dead_array[index] = missing_variable + missing_per_thread + calls;
    dead_table[index]();
    dead_pointer();
    dead_pointer = missing_function;
}

void dead_function(int index) {
    dead_helper(index);
    missing_function();
}
#endif
