#undef _GNU_SOURCE
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include "probe.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

APART void probe(const char *function) {
    int saved = errno;
    Dl_info binary;

    if (!dladdr(__builtin_return_address(0), &binary))
        printf("swapped %s\n", function);
    errno = saved;
}

APART void report(const char *name, uint64_t result) {
    printf("%s = %llx\n", name, (unsigned long long)result);
}
