#include "profile/structure.h"
#include "tests/unit/graphs.h"
#include "tests/unit/test.h"

static void test_blocks_around_a_branch_and_a_loop_share_a_leader(void **state) {
    g_autoptr(PfxGraph) graph = graph_of(
        7, (PfxEdge[]){ { 0, 1 }, { 1, 2 }, { 1, 3 }, { 2, 4 }, { 3, 4 }, { 4, 1 }, { 4, 5 } }, 7);
    g_autoptr(PfxStructure) structure = pfx_structure_of(graph);

    assert_memory_equal(structure->order, ((uint32_t[]){ 0, 1, 2, 3, 4, 5, 6 }), 7 * 4);
    assert_memory_equal(structure->dominator, ((uint32_t[]){ 0, 0, 1, 1, 1, 4, 6 }), 7 * 4);
    assert_memory_equal(structure->leader, ((uint32_t[]){ 0, 1, 2, 3, 1, 0, 6 }), 7 * 4);
}

static void test_a_check_that_aborts_does_not_part_equals(void **state) {
    g_autoptr(PfxGraph) graph = graph_of(4, (PfxEdge[]){ { 0, 1 }, { 0, 3 }, { 1, 2 } }, 3);

    graph->blocks[2].operations[PFX_OP_UNREACHABLE] = 1;
    g_autoptr(PfxStructure) structure = pfx_structure_of(graph);
    assert_memory_equal(structure->is_doomed, ((bool[]){ false, true, true, false }), 4);
    assert_int_equal(structure->leader[3], 0);
}

/* By forward edges alone, and without passing through @avoided. */
static bool is_reached(const PfxGraph *graph, const uint32_t *order, uint32_t block,
                       uint32_t avoided) {
    g_autofree bool *reached = g_new0(bool, graph->block_count);

    reached[0] = avoided != 0;
    for (uint32_t i = 1; i < graph->block_count; i++)
        for (guint j = 0; j < graph->edges->len; j++) {
            PfxEdge edge = g_array_index(graph->edges, PfxEdge, j);

            reached[order[i]] |= edge.to == order[i] && edge.to != avoided && reached[edge.from];
        }
    return reached[block];
}

static void test_leaders_and_dominators_hold_in_random_graphs(void **state) {
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    int followers = 0;

    for (int round = 0; round < 200; round++) {
        g_autoptr(PfxGraph) graph = random_graph(random);
        g_autoptr(PfxStructure) structure = pfx_structure_of(graph);
        g_autofree double *counts = g_new0(double, graph->block_count);

        for (int call = 0; call < 20; call++)
            walk(graph, random, counts);
        for (uint32_t i = 1; i < graph->block_count; i++) {
            uint32_t block = structure->order[i], nearest = i - 1;

            assert_true(counts[block] == counts[structure->leader[block]]);
            followers += structure->leader[block] != block;
            while (is_reached(graph, structure->order, block, structure->order[nearest]))
                nearest--;
            assert_int_equal(structure->dominator[block], structure->order[nearest]);
        }
    }
    assert_true(followers > 500);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_blocks_around_a_branch_and_a_loop_share_a_leader),
        cmocka_unit_test(test_a_check_that_aborts_does_not_part_equals),
        cmocka_unit_test(test_leaders_and_dominators_hold_in_random_graphs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
