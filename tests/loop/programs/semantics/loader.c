/* Loads the library that it is given, waits until that is patched, runs and unloads it. The second
 * time it does not wait, and must not meet code that was made for the first. */
#include "probe.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { JUMP = 0xe9 };

static void (*run_library)(int);

static void *run(void *unused) {
    run_library(0);
    return NULL;
}

int main(int argc, char **argv) {
    for (int round = 0; round < 2; round++) {
        void *library = dlopen(argv[1], RTLD_LAZY);
        pthread_t thread;

        if (!library)
            return 1;
        run_library = dlsym(library, "run_library");
        while (getenv("PROFIX_SWAP") && *(volatile unsigned char *)run_library != JUMP)
            usleep(10000);
        run(NULL);
        pthread_create(&thread, NULL, run, NULL);
        pthread_join(thread, NULL);
        dlclose(library);
    }
    return 0;
}
