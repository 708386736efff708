// Throws, and would take a backtrace in a signal handler if it ran for long.
#include "../harness.h"

#include <csignal>
#include <execinfo.h>
#include <sys/time.h>

static void on_tick(int) {
    void *frames[8];
    backtrace(frames, 8); // NOLINT(bugprone-signal-handler): real profilers do this.
}

[[gnu::noinline]] static uint64_t work() {
    try {
        throw 1;
    } catch (int thrown) {
        return thrown;
    }
}

int main() {
    const itimerval soon = { { 10, 0 }, { 10, 0 } };
    signal(SIGPROF, on_tick);
    setitimer(ITIMER_PROF, &soon, nullptr);
    return repeat_until_told(work);
}
