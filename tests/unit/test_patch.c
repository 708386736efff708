#include "libclient/confinement.h"
#include "libclient/patch.h"
#include "tests/unit/test.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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
static PfxModule *module;
static PfxImage second_image = { .entries = &to_second, .entry_count = 1 };
static PfxImage third_image = { .entries = &to_third, .entry_count = 1 };
static atomic_bool finished;
static atomic_int strange_results;

static uint64_t link_address(int (*function)(void)) {
    return (uintptr_t)function - _r_debug.r_map->l_addr;
}

static int learn(void **state) {
    to_second = (PfxRoute){ (uintptr_t)original, (uintptr_t)second };
    to_third = (PfxRoute){ (uintptr_t)original, (uintptr_t)third };
    pfx_patch_lock();
    if (pfx_patch_open() < 0 || pfx_watch_confinement() < 0 ||
        pfx_module_open((uintptr_t)original, (uint64_t[]){ link_address(original) }, 1, &module) <
            0)
        return -1;
    second_image.module = third_image.module = module;
    return pfx_patch_learn(&second_image) | pfx_patch_learn(&third_image);
}

static int detour_to(const PfxImage *image) {
    return pfx_patch_detour(&(PfxDetour){ .module = module, .image = image });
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
    for (int i = 0; i < CYCLES; i++) {
        assert_int_equal(detour_to(versions[i % 3]), 0);
        assert_int_equal(original(), ORIGINAL + i % 3);
    }
    assert_int_equal(pfx_patch_end_detour(), 0);
    finished = true;
    for (size_t i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(strange_results, 0);
    assert_int_equal(original(), ORIGINAL);
}

static void *fork_and_ask_the_child(void *status) {
    pfx_patch_before_fork();
    pid_t child = fork();
    if (child == 0)
        _exit(original());
    pfx_patch_after_fork();
    waitpid(child, status, 0);
    return NULL;
}

static void test_a_child_forked_in_mid_trial_has_the_kept_code(void **state) {
    pthread_t thread;
    int status;

    assert_int_equal(pfx_patch_keep(module, &second_image), 0);
    assert_int_equal(detour_to(&third_image), 0);
    assert_int_equal(pthread_create(&thread, NULL, fork_and_ask_the_child, &status), 0);
    while (pthread_tryjoin_np(thread, NULL) != 0)
        assert_int_equal(pfx_patch_sleep(1000000), 0);
    assert_int_equal(pfx_patch_sleep(0), 0);
    assert_int_equal(WEXITSTATUS(status), SECOND);
    assert_int_equal(original(), THIRD);
    assert_int_equal(pfx_patch_end_detour(), 0);
    assert_int_equal(original(), SECOND);
}

static size_t mapped_bytes(size_t *mappings) {
    FILE *maps = fopen("/proc/self/maps", "re");
    size_t total = 0;

    *mappings = 0;
    for (char line[4096]; maps && fgets(line, sizeof line, maps); ++*mappings) {
        char *end;
        uintptr_t start = strtoul(line, &end, 16);

        total += strstr(line, "profix-test") ? strtoul(end + 1, NULL, 16) - start : 0;
    }
    assert_true(maps && fclose(maps) == 0);
    return total;
}

static int load_generation(int code, int counters, size_t text_size) {
    Pfx__Outcome outcome = PFX__OUTCOME__INIT;
    Pfx__Reserve reserve = PFX__RESERVE__INIT;
    Pfx__Image image = PFX__IMAGE__INIT;

    reserve.module = image.module = module->address;
    image.text_size = text_size;
    image.data_size = image.escapes_size = getpagesize();
    image.has_quiet_text = true;
    reserve.size = text_size + image.data_size + image.escapes_size;
    int result = pfx_image_reserve(&reserve, &outcome);
    if (result == 0)
        result = pfx_image_load(&image, &(PfxFds){ 2, { code, counters } }, &outcome);
    free(outcome.addresses);
    free(outcome.interposed);
    if (result < 0) {
        assert_non_null(strstr(outcome.error, "limit"));
        free(outcome.error);
    }
    return result;
}

static void test_a_thousand_generations_stay_within_the_memory_limit(void **state) {
    enum { TEXT_BYTES = 256 << 10, GENERATIONS = 1000 };
    static const char nothing[2 * TEXT_BYTES + (64 << 10)];
    int sealed = pfx_memfd_sealed("profix-test", nothing, 2 * TEXT_BYTES + getpagesize());
    int counters = pfx_memfd_sealed("counters", nothing, 0), loaded = 0;
    size_t mappings;
    char path[32];

    snprintf(path, sizeof path, "/proc/self/fd/%d", sealed);
    int code = open(path, O_RDONLY);
    for (int i = 0; i < GENERATIONS; i++)
        loaded += load_generation(code, counters, TEXT_BYTES) == 0;
    assert_in_range(loaded, 100, GENERATIONS - 1);
    assert_in_range(mapped_bytes(&mappings), PFX_MAX_CODE_BYTES / 2, PFX_MAX_CODE_BYTES);
    assert_in_range(mappings, loaded, 10000);
    assert_int_equal(original(), SECOND);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_running_threads_see_only_whole_versions),
        cmocka_unit_test(test_a_child_forked_in_mid_trial_has_the_kept_code),
        cmocka_unit_test(test_a_thousand_generations_stay_within_the_memory_limit),
    };

    return cmocka_run_group_tests(tests, learn, NULL);
}
