#include "libclient/patch.h"
#include "tests/unit/test.h"

#include <sys/wait.h>
#include <unistd.h>

enum { ORIGINAL = 1, SECOND, THIRD, CYCLES = 20000 };

/* The jumps to the two others differ in every byte of their displacement. */
__asm__(".text\n"
        "second: mov $2, %eax; ret\n"
        ".skip 60\n"
        "original: test $0x31584650, %eax; mov $1, %eax; ret\n"
        ".skip 300\n"
        "third: mov $3, %eax; ret\n");
int original(void), second(void), third(void);

static PfxRoute to_second, to_third;
static const PfxImage second_image = { .entries = &to_second, .entry_count = 1 };
static const PfxImage third_image = { .entries = &to_third, .entry_count = 1 };
static atomic_bool finished;
static atomic_int strange_results;

static int learn(void **state) {
    to_second = (PfxRoute){ (uintptr_t)original, (uintptr_t)second };
    to_third = (PfxRoute){ (uintptr_t)original, (uintptr_t)third };
    return pfx_patch_learn(&second_image) | pfx_patch_learn(&third_image);
}

static void *keep_calling(void *unused) {
    while (!finished) {
        int result = original();

        strange_results += result < ORIGINAL || result > THIRD;
    }
    return NULL;
}

static void test_running_threads_see_only_whole_versions(void **state) {
    const PfxImage *versions[] = { NULL, &second_image, &third_image };
    pthread_t threads[2];

    for (size_t i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_calling, NULL), 0);
    assert_int_equal(pfx_patch_begin(), 0);
    for (int i = 0; i < CYCLES; i++) {
        assert_int_equal(pfx_patch_route(versions[i % 3], NULL), 0);
        assert_int_equal(original(), ORIGINAL + i % 3);
    }
    assert_int_equal(pfx_patch_end(), 0);
    finished = true;
    for (size_t i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(strange_results, 0);
    assert_int_equal(original(), ORIGINAL);
}

static void test_a_child_forked_in_mid_trial_returns_to_the_kept_code_alone(void **state) {
    int status;

    assert_int_equal(pfx_patch_keep(&second_image), 0);
    assert_int_equal(pfx_patch_begin(), 0);
    assert_int_equal(pfx_patch_route(&third_image, NULL), 0);
    pfx_patch_before_fork();
    pid_t child = fork();
    if (child == 0) {
        pfx_patch_after_fork_in_child();
        _exit(original());
    }
    pfx_patch_after_fork();
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), SECOND);
    assert_int_equal(original(), THIRD);
    assert_int_equal(pfx_patch_end(), 0);
    assert_int_equal(original(), SECOND);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_running_threads_see_only_whole_versions),
        cmocka_unit_test(test_a_child_forked_in_mid_trial_returns_to_the_kept_code_alone),
    };

    return cmocka_run_group_tests(tests, learn, NULL);
}
