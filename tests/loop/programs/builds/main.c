#include "../semantics/probe.h"

uint64_t sum_of_squares(int count);

int main(int argc, char **argv) {
    PROBE();
    REPORT(sum_of_squares(argc * 20000000));
    return 0;
}
