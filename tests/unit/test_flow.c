#include "tests/unit/graphs.h"
#include "tests/unit/test.h"
#include "worker/repair.h"

static void test_an_unknown_arm_takes_what_the_other_leaves(void **state) {
    g_autoptr(PfxGraph) diamond =
        graph_of(4, (PfxEdge[]){ { 0, 1 }, { 0, 2 }, { 1, 3 }, { 2, 3 } }, 4);
    double counts[] = { 100, 70, 0, 100 };

    pfx_conserve_flow(diamond, counts, (bool[]){ true, true, false, true });
    assert_memory_equal(counts, ((double[]){ 100, 70, 30, 100 }), sizeof counts);
}

static void test_a_loop_without_an_exit_keeps_its_counts(void **state) {
    g_autoptr(PfxGraph) forever = graph_of(3, (PfxEdge[]){ { 0, 1 }, { 1, 2 }, { 2, 1 } }, 3);
    double counts[] = { 0, 500, 500 };

    pfx_conserve_flow(forever, counts, NULL);
    assert_memory_equal(counts, ((double[]){ 1, 500, 500 }), sizeof counts);
}

static void test_true_counts_pass_unchanged_and_damaged_ones_balance(void **state) {
    g_autoptr(GRand) random = g_rand_new_with_seed(2);

    for (int round = 0; round < 200; round++) {
        g_autoptr(PfxGraph) graph = random_graph(random);
        uint32_t blocks = graph->block_count;
        g_autofree double *truth = g_new0(double, blocks);

        for (int call = 0; call < 20; call++)
            walk(graph, random, truth);
        g_autofree double *counts = g_memdup2(truth, blocks * sizeof *truth);
        pfx_conserve_flow(graph, counts, NULL);
        assert_memory_equal(counts, truth, blocks * sizeof *truth);

        for (uint32_t i = 0; i < blocks; i++)
            counts[i] *= g_rand_double_range(random, 0, 2);
        pfx_conserve_flow(graph, counts, NULL);
        assert_true(counts[0] >= 1);
        assert_true(counts[0] == counts[blocks - 1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_unknown_arm_takes_what_the_other_leaves),
        cmocka_unit_test(test_a_loop_without_an_exit_keeps_its_counts),
        cmocka_unit_test(test_true_counts_pass_unchanged_and_damaged_ones_balance),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
