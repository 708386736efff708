#include "worker/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NOBODY = 65534, CPU_SECONDS = 600 };

/* Everything else fails with EPERM. That includes stat by name, and so glibc's fstat(), which
 * could look at any path; fstat() below takes its place. */
static const int allowed_calls[] = {
    SCMP_SYS(brk),          SCMP_SYS(clock_gettime),  SCMP_SYS(close),
    SCMP_SYS(exit),         SCMP_SYS(exit_group),     SCMP_SYS(fstat),
    SCMP_SYS(futex),        SCMP_SYS(getpid),         SCMP_SYS(getrandom),
    SCMP_SYS(gettid),       SCMP_SYS(lseek),          SCMP_SYS(madvise),
    SCMP_SYS(memfd_create), SCMP_SYS(mmap),           SCMP_SYS(mprotect),
    SCMP_SYS(mremap),       SCMP_SYS(munmap),         SCMP_SYS(pread64),
    SCMP_SYS(read),         SCMP_SYS(recvmsg),        SCMP_SYS(restart_syscall),
    SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn),
    SCMP_SYS(sendmsg),      SCMP_SYS(write),
};
static const int allowed_fcntls[] = { F_DUPFD_CLOEXEC, F_GETFL, F_ADD_SEALS, F_GET_SEALS };

__attribute__((visibility("default"))) int fstat(int fd, struct stat *status) {
    return (int)syscall(SYS_fstat, fd, status);
}

static bool lower_limit(int resource, rlim_t most) {
    struct rlimit limit;

    if (getrlimit(resource, &limit) < 0)
        return false;
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, most);
    return setrlimit(resource, &limit) == 0;
}

static int load_filter(void) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int result = filter ? 0 : -ENOMEM;

    for (size_t i = 0; result == 0 && i < G_N_ELEMENTS(allowed_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed_calls[i], 0);
    for (size_t i = 0; result == 0 && i < G_N_ELEMENTS(allowed_fcntls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                                  SCMP_A1(SCMP_CMP_EQ, allowed_fcntls[i]));
    if (result == 0)
        result = seccomp_load(filter); /* Also sets no_new_privs. */
    seccomp_release(filter);
    return result;
}

bool pfx_enter_sandbox(uint64_t address_space, GError **error) {
    /* libperf's descriptors are not close-on-exec. */
    if (close_range(STDERR_FILENO + 1, ~0U, 0) < 0 || !lower_limit(RLIMIT_AS, address_space) ||
        !lower_limit(RLIMIT_CPU, CPU_SECONDS) || !lower_limit(RLIMIT_CORE, 0))
        return pfx_fail_errno(error, errno, "the worker cannot limit itself");
    if (geteuid() == 0 && (setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0))
        return pfx_fail_errno(error, errno, "the worker cannot give up root");
    /* A change of user clears the death signal, so it comes last. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return pfx_fail_errno(error, errno, "the worker cannot detach itself");

    int result = load_filter();
    return result == 0 ||
           pfx_fail_errno(error, -result, "the worker cannot load its seccomp filter");
}
