#include "probe.h"

#include <dlfcn.h>

long even_step(long left, long sum);

double multiply_and_add(double a, double b, double c) {
    return a * b + c;
}

void *look_up_next(const char *name) {
    return dlsym(RTLD_NEXT, name);
}

ORIGINAL static void fill(int *local) {
    *local = 3;
}

int through_a_local(void) {
    int local;

    fill(&local);
    return local;
}

long odd_step(long left, long sum) {
    return left ? even_step(left - 1, sum) : sum;
}
