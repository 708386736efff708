#include "inference/model.h"
#include "inference/weights.h"
#include "tests/unit/test.h"

#include <math.h>

PFX_EMBED(weights, PFX_EMBEDDED);

static void test_the_sampled_arm_of_a_branch_is_predicted_hotter(void **state) {
    g_autoptr(PfxModel) model = pfx_model_load_builtin(NULL);
    g_autoptr(PfxGraph) diamond = pfx_graph_new(4);

    g_array_append_vals(diamond->edges, (PfxEdge[]){ { 0, 1 }, { 0, 2 }, { 1, 3 }, { 2, 3 } }, 4);
    for (int i = 0; i < 4; i++)
        diamond->blocks[i] =
            (PfxBlock){ .operations = { 6, 0, 2 }, .static_frequency = i % 3 ? 0.5F : 1 };
    for (int hot = 1; hot <= 2; hot++) {
        const PfxBlockSamples busy = { 200, 0, 10, 20 }, idle = { 0, 0, 0, 20 };
        PfxBlockSamples samples[] = { busy, hot == 1 ? busy : idle, hot == 2 ? busy : idle, busy };
        g_autofree float *features = pfx_features(diamond, samples);
        g_autofree float *log_rates = pfx_model_predict(model, diamond, features);

        assert_true(log_rates[hot] > log_rates[3 - hot] + logf(3));
    }
}

static void test_every_truncation_is_refused(void **state) {
    size_t size = weights_end - weights;

    for (size_t cut = 0; cut < size; cut += cut < 64 ? 1 : 997) {
        g_autofree char *bytes = g_memdup2(weights, cut);
        g_autoptr(GError) error = NULL;

        assert_null(pfx_model_load(bytes, cut, &error));
        assert_contains(error->message, "the weights are damaged");
    }
}

static void test_a_weight_that_is_no_number_is_refused(void **state) {
    size_t size = weights_end - weights;
    g_autofree char *bytes = g_memdup2(weights, size);
    g_autoptr(GError) error = NULL;

    memcpy(bytes + size - sizeof(float), &(float){ NAN }, sizeof(float));
    assert_null(pfx_model_load(bytes, size, &error));
    assert_contains(error->message, "layer head");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_sampled_arm_of_a_branch_is_predicted_hotter),
        cmocka_unit_test(test_every_truncation_is_refused),
        cmocka_unit_test(test_a_weight_that_is_no_number_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
