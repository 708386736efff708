/* Is linked with library.c. */
#include "probe.h"

extern int calls; /* Copied into an executable that is not PIE. */
extern _Thread_local int exported_per_thread;

void run_library(int zero);
int protected_function(void), replaceable(int value);

int main(int argc, char **argv) {
    PROBE();
    calls = 5;
    exported_per_thread = 6;
    run_library(argc - 1);
#ifdef TAKES_ADDRESS /* Without PIE, this makes a PLT entry the function's address everywhere. */
    int (*volatile address)(int) = replaceable;
    REPORT(address(1));
#endif
    REPORT(calls + exported_per_thread);
    return 0;
}
