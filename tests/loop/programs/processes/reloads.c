/* Loads its arguments in turn, each until it has run as generated code, and unloads it. As a
 * library, it is the work. */
#include "swapped.h"

#ifdef FACTOR
uint64_t run(int *swapped) {
    uint64_t hash = FACTOR * work();

    *swapped = caller_is_generated();
    return hash;
}
#else
int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        uint64_t (*run)(int *) = library ? dlsym(library, "run") : NULL;
        int swapped;

        if (!run)
            return 1;
        uint64_t first = run(&swapped);
        while (!swapped)
            if (run(&swapped) != first)
                return 2;
        printf("%d\n", first == work() ? 1 : first == 2 * work() ? 2 : 0);
        if (dlclose(library) != 0 || dlopen(argv[i], RTLD_NOW | RTLD_NOLOAD))
            return 3;
    }
    return 0;
}
#endif
