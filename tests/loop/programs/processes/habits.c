/* Does what processes do, as its arguments say, and then works until its input closes. */
#include "swapped.h"

#include <errno.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 40, NOBODY = 65534, SET_MDWE = 65 };

static volatile sig_atomic_t ticks;
static char **rest;

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "failed: %s: %s\n", what, strerror(errno));
        _exit(1);
    }
}

static void *run_thread(void *unused) {
    require(repeat_until_told(work) == 0 && ran_swapped, "a thread's work");
    return NULL;
}

static void many_threads(void) {
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        require(pthread_create(&threads[i], NULL, run_thread, NULL) == 0, "pthread_create");
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void detach(void) {
    require(daemon(1, 1) == 0 && close_range(3, ~0U, 0) == 0, "daemon");
}

static void drop_privileges(void) {
    require(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0, "setuid");
}

static void on_tick(int signal) {
    require(signal == SIGPROF && gettid() == getpid(), "only our own signals, on our own thread");
    ticks += work() != 0;
}

static void *sleep_for_ever(void *unused) {
    struct epoll_event event;

    epoll_wait(epoll_create1(0), &event, 1, -1); /* No flag restarts this call. */
    require(0, "an undisturbed wait");
    return NULL;
}

static void profile_itself(void) {
    const struct itimerval often = { { 0, 2000 }, { 0, 2000 } };
    pthread_t sleeper;
    sigset_t profiling;

    for (int signal = 1; signal < NSIG; signal++)
        sigaction(signal, &(struct sigaction){ .sa_handler = on_tick, .sa_flags = SA_RESTART },
                  NULL);
    sigemptyset(&profiling);
    sigaddset(&profiling, SIGPROF);
    pthread_sigmask(SIG_BLOCK, &profiling, NULL);
    pthread_create(&sleeper, NULL, sleep_for_ever, NULL);
    pthread_sigmask(SIG_UNBLOCK, &profiling, NULL);
    setitimer(ITIMER_PROF, &often, NULL);
    while (ticks < 10)
        work();
    sigprocmask(SIG_BLOCK, &profiling, NULL); /* Or the harness's poll() would be interrupted. */
}

#define IF_CALL(name, verdict)                                                                     \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, verdict)
#define LOAD_CALL BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))

static void install(struct sock_filter *filter, size_t size, unsigned flags) {
    struct sock_fprog program = { size / sizeof *filter, filter };

    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) == 0,
            "seccomp");
}

static void allow_little(unsigned flags) {
    struct sock_filter filter[] = {
        LOAD_CALL,
        IF_CALL(read, SECCOMP_RET_ALLOW),
        IF_CALL(write, SECCOMP_RET_ALLOW),
        IF_CALL(futex, SECCOMP_RET_ALLOW),
        IF_CALL(poll, SECCOMP_RET_ALLOW),
        IF_CALL(exit_group, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };

    puts("confining"); /* Sets up the stream while it can. */
    fflush(stdout);
    getchar();
    install(filter, sizeof filter, flags);
}

static void confine_all_threads(void) {
    allow_little(SECCOMP_FILTER_FLAG_TSYNC);
}

static void confine_this_thread(void) {
    allow_little(0);
}

static void forbid_sockets_and_threads(void) {
    struct sock_filter filter[] = {
        LOAD_CALL,
        IF_CALL(socket, SECCOMP_RET_KILL_PROCESS),
        IF_CALL(clone, SECCOMP_RET_KILL_PROCESS),
        IF_CALL(clone3, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    install(filter, sizeof filter, 0);
}

static void leave_under_a_filter(void) {
    struct sock_filter filter[] = { BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW) };

    install(filter, sizeof filter, SECCOMP_FILTER_FLAG_TSYNC);
    pthread_exit(NULL);
}

static void forbid_new_code(void) {
    if (prctl(SET_MDWE, 1, 0, 0, 0) < 0)
        _exit(ENOSYS);
}

static void run_again(void) {
    execv("/proc/self/exe", rest);
    require(0, "execv");
}

static void fork_all_the_time(void) {
    struct pollfd input = { 0, POLLIN, 0 };
    uint64_t expected = work();

    for (int status, i = 0; poll(&input, 1, 0) == 0; i++) {
        for (int j = 0; j < 2000; j++)
            require(work() == expected, "the parent's work");
        pid_t child = fork();
        if (child == 0 && i % 2)
            execlp("true", "true", NULL);
        if (child == 0)
            _exit(work() != expected);
        require(waitpid(child, &status, 0) == child && status == 0, "a child");
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *word;
        void (*act)(void);
    } habits[] = {
        { "threads", many_threads },
        { "daemonise", detach },
        { "drop", drop_privileges },
        { "sigprof", profile_itself },
        { "confine-all", confine_all_threads },
        { "confine-one", confine_this_thread },
        { "no-sockets", forbid_sockets_and_threads },
        { "no-new-code", forbid_new_code },
        { "exec", run_again },
        { "leave", leave_under_a_filter },
        { "forks", fork_all_the_time },
    };

    for (rest = argv + 1; *rest; rest++)
        for (size_t i = 0; i < sizeof habits / sizeof *habits; i++)
            if (strcmp(*rest, habits[i].word) == 0)
                habits[i].act();
    int status = repeat_until_told(work);
    puts(ran_swapped ? "swapped" : "original");
    fflush(stdout);
    _exit(status);
}
