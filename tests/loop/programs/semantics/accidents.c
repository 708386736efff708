/* Results that the original owes to what its compiler could not see, or happened to fold. */
#include "probe.h"

#include <stdio.h>

double multiply_and_add(double a, double b, double c);
void *look_up_next(const char *name);
int through_a_local(void);
long odd_step(long left, long sum);

APART void rounding(void) {
    double folded = -1;

    for (int i = 0; i < 4; i++)
        folded = (i == 3 ? 0.1 : 0.0) * (i == 3 ? 10 : 0) + folded;
    printf("%a %a\n", folded, multiply_and_add(0.1, 10, -1));
    PROBE();
}

APART void looks_up(void) {
    REPORT(look_up_next("puts") != NULL);
    PROBE();
}

long even_step(long left, long sum) {
    return left ? odd_step(left - 1, sum + through_a_local()) : sum;
}

int main(void) {
    rounding();
    looks_up();
    REPORT(even_step(4000000, 0));
    return 0;
}
