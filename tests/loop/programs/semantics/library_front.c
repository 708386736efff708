/* The library's second file, which cannot have inlined anything from the first. */
#include "probe.h"

int replaceable(int value), uses_replaceable(int value), uses_limits(int index), unrelated(void);
__attribute__((visibility("hidden"))) int irreplaceable(int value);

static int (*volatile address)(int) = replaceable;

void run_library(int zero) {
    PROBE();
    REPORT(replaceable(zero));
    REPORT(replaceable(zero));
    REPORT(irreplaceable(zero));
    REPORT(address == replaceable);
    REPORT(uses_replaceable(zero));
    REPORT(uses_limits(zero));
    REPORT(unrelated());
}
