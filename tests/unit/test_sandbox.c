#include "tests/unit/test.h"
#include "worker/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns the errno that @attempt meets inside the sandbox, or 0. */
static int errno_in_sandbox(long (*attempt)(void)) {
    enum { REPORTED = 100 }; /* Sets an errno apart from a sanitizer's exit status. */
    int status;
    pid_t child = fork();

    /* The sanitizers need more address space than a worker, and their exit more calls. */
    if (child == 0)
        syscall(SYS_exit_group,
                pfx_enter_sandbox(UINT64_MAX, NULL) ? REPORTED + (attempt() < 0 ? errno : 0) : 1);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status) - REPORTED;
}

static long open_a_file(void) {
    return open("/dev/null", O_RDONLY);
}

static long look_at_a_path(void) {
    return stat("/", &(struct stat){ 0 });
}

static long open_a_socket(void) {
    return socket(AF_UNIX, SOCK_STREAM, 0);
}

static long start_a_process(void) {
    return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
}

static long signal_a_process(void) {
    return kill(getpid(), 0);
}

static long pass_on_a_result(void) {
    return pfx_memfd_sealed("result", "abc", 3);
}

static void test_files_sockets_and_processes_are_out_of_reach(void **state) {
    assert_int_equal(errno_in_sandbox(open_a_file), EPERM);
    assert_int_equal(errno_in_sandbox(look_at_a_path), EPERM);
    assert_int_equal(errno_in_sandbox(open_a_socket), EPERM);
    assert_int_equal(errno_in_sandbox(start_a_process), EPERM);
    assert_int_equal(errno_in_sandbox(signal_a_process), EPERM);
}

static void test_a_result_can_still_be_made(void **state) {
    assert_int_equal(errno_in_sandbox(pass_on_a_result), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_files_sockets_and_processes_are_out_of_reach),
        cmocka_unit_test(test_a_result_can_still_be_made),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
