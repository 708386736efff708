/* A host that uses the library's calls, as its arguments say, and is careless about the rest. */
#include "harness.h"

#include <errno.h>
#include <profix.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static volatile uint64_t seed = 1;

static void on_log(const char *message, void *prefix) {
    fprintf(stderr, "%s%s\n", (const char *)prefix, message);
}

static uint64_t work(void) {
    uint64_t hash = seed;

    for (int i = 0; i < 20000; i++)
        hash = mix(hash, hash >> 7);
    profix_progress();
    return hash;
}

static void *run_thread(void *unused) {
    repeat_until_told(work);
    return NULL;
}

static int obey(const char *word) {
    pthread_t thread;

    if (strcmp(word, "accept") == 0)
        return profix_accept_code();
    if (strcmp(word, "log") == 0)
        return profix_set_log(on_log, "log: ");
    if (strcmp(word, "pause") == 0)
        return profix_pause();
    if (strcmp(word, "resume") == 0)
        return profix_resume();
    if (strcmp(word, "close") == 0)
        return close_range(3, ~0U, 0);
    if (strcmp(word, "leave") == 0) {
        pthread_create(&thread, NULL, run_thread, NULL);
        pthread_exit(NULL);
    }
    return profix_register(word);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        errno = EDOM;
        int result = obey(argv[i]);

        if (result != 0 || errno != EDOM)
            printf("%s: %s\n", argv[i], result ? strerror(-result) : "errno changed");
    }
    return repeat_until_told(work);
}
