/* A server whose workers are forked ahead and give up root. Each line of input switches between two
 * kinds of request, and an exclamation mark forks a child that soon crashes. Both are fast only if
 * compiled together with another file. */
#include "../harness.h"
#include "../table.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NOBODY = 65534 };

static volatile struct {
    int phase, is_over;
} *shared;
static volatile uint64_t served;

__attribute__((noinline)) uint64_t first_kind(void) {
    uint32_t sum = 0;

    for (int i = 0; i < TABLE_SIZE; i++)
        sum += table_at(i);
    served++;
    return sum;
}

__attribute__((noinline)) uint64_t second_kind(void) {
    uint32_t bits = 0;

    for (int i = 0; i < TABLE_SIZE; i++)
        bits ^= table_at(i) >> 3;
    served++;
    return bits;
}

static int serve(void) {
    uint64_t first = first_kind(), second = second_kind();
    pid_t parent = getppid();

    if (geteuid() == 0 && setuid(NOBODY) != 0)
        return 1;
    while (!shared->is_over && getppid() == parent)
        for (int i = 0; i < 1000; i++)
            if (shared->phase ? second_kind() != second : first_kind() != first)
                return 1;
    return 0;
}

int main(int argc, char **argv) {
    int failures = 0;

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    table_fill();
    for (long workers = strtol(argv[1], NULL, 10); workers > 0; workers--)
        if (fork() == 0)
            return serve();
    for (int input; (input = getchar()) != EOF;) {
        if (input == '!' && fork() == 0) {
            usleep(300000);
            abort();
        }
        shared->phase ^= input == '\n';
    }
    shared->is_over = 1;
    for (int status; wait(&status) > 0;)
        failures += status != 0;
    return failures;
}
