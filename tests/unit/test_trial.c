/* The slices here are simulated, with the noise of a shared machine. */
#include "daemon/tuner/trial.h"
#include "tests/unit/test.h"

#include <math.h>

typedef struct {
    double unit_cost;     /* Of the new code, in CPU time per call of a unit. */
    double progress_cost; /* The same per profix_progress(); 0 for a program without. */
    double calls;         /* In a slice of the old code. */
} Program;

static Pfx__Slice *slice_of(GRand *random, double phase, double calls, double marks) {
    Pfx__Slice *slice = pfx_message_new(&pfx__slice__descriptor);
    double length = g_rand_double_range(random, 0.9, 1.4);
    double luck =
        exp(g_rand_double_range(random, -0.3, 0.3)) * (g_rand_int_range(random, 0, 30) ? 1 : 0.2);

    slice->cpu_ns = (uint64_t)(PFX_SLICE_CPU_NS * length);
    slice->progress = (uint64_t)(marks * length * phase * luck);
    PFX_APPEND(slice, units, (uint64_t)(calls * length * phase * luck));
    return slice;
}

static PfxVerdict judge(GRand *random, Program program, double *cost) {
    g_autoptr(PfxTrial) trial = pfx_trial_new();
    PfxVerdict verdict = PFX_UNDECIDED;
    double marks = program.progress_cost > 0 ? 1000 : 0, error;

    while (verdict == PFX_UNDECIDED) {
        Pfx__Outcome *round = pfx_message_new(&pfx__outcome__descriptor);

        for (int i = 0; i < PFX_PAIRS_PER_ROUND; i++) {
            double phase = g_rand_double_range(random, 0.5, 2);

            PFX_APPEND(round, old_slices, slice_of(random, phase, program.calls, marks));
            PFX_APPEND(round, new_slices,
                       slice_of(random, phase, program.calls / program.unit_cost,
                                marks / MAX(program.progress_cost, 0.1)));
        }
        verdict = pfx_trial_add(trial, round, cost, &error);
        pfx_message_free(round);
    }
    return verdict;
}

static int times_kept(Program program, int trials) {
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    int kept = 0;
    double cost;

    for (int i = 0; i < trials; i++)
        kept += judge(random, program, &cost) == PFX_FASTER;
    return kept;
}

static void test_identical_code_is_rarely_kept(void **state) {
    assert_in_range(times_kept((Program){ 1, 0, 1000 }, 400), 0, 10);
}

static void test_slower_code_is_not_kept(void **state) {
    assert_int_equal(times_kept((Program){ 1.1, 0, 1000 }, 100), 0);
}

static void test_faster_code_is_kept_with_its_gain(void **state) {
    g_autoptr(GRand) random = g_rand_new_with_seed(4);
    double cost;

    assert_int_equal(times_kept((Program){ 0.9, 0, 1000 }, 100), 100);
    assert_int_equal(judge(random, (Program){ 0.7, 0, 1000 }, &cost), PFX_FASTER);
    assert_float_equal(cost, 0.7, 0.06);
}

static void test_progress_marks_overrule_units(void **state) {
    assert_int_equal(times_kept((Program){ 0.5, 1.2, 1000 }, 20), 0);
}

static void test_without_work_nothing_is_judged(void **state) {
    g_autoptr(GRand) random = g_rand_new_with_seed(5);
    double cost;

    assert_int_equal(judge(random, (Program){ 0.5, 0, 0 }, &cost), PFX_NO_WORK_SEEN);
    assert_true(cost == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_identical_code_is_rarely_kept),
        cmocka_unit_test(test_slower_code_is_not_kept),
        cmocka_unit_test(test_faster_code_is_kept_with_its_gain),
        cmocka_unit_test(test_progress_marks_overrule_units),
        cmocka_unit_test(test_without_work_nothing_is_judged),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
