#include "inference/model.h"
#include "inference/weights.h"
#include "tests/unit/graphs.h"
#include "tests/unit/test.h"

#include <math.h>

PFX_EMBED(weights, PFX_EMBEDDED);

static PfxBlockSamples sampled(float samples) {
    float density = samples / 5;

    return (
        PfxBlockSamples){ samples,
                          .copies = 1,
                          .density = density,
                          .skid_density = density,
                          .stretch = { density, density * 0.8F, density * 0.6F, density * 0.6F },
                          .place = { density, density * 0.8F, density * 0.6F, density * 0.6F },
                          .peak_density = density,
                          .instructions = 5 };
}

static PfxGraph *new_diamond(void) {
    PfxGraph *diamond = graph_of(4, (PfxEdge[]){ { 0, 1 }, { 0, 2 }, { 1, 3 }, { 2, 3 } }, 4);

    for (int i = 0; i < 4; i++)
        diamond->blocks[i] =
            (PfxBlock){ .operations = { 6, 0, 2 }, .static_frequency = i % 3 ? 0.5F : 1 };
    return diamond;
}

static float *predict(const PfxGraph *graph, const PfxBlockSamples *samples,
                      const uint64_t *bursts) {
    g_autoptr(PfxModel) model = pfx_model_load_builtin(NULL);
    g_autoptr(PfxInput) input = pfx_input_new(graph, samples, bursts);

    return pfx_model_predict(model, &input, 1);
}

static void test_the_arm_that_was_sampled_or_counted_is_predicted_hotter(void **state) {
    g_autoptr(PfxGraph) diamond = new_diamond();

    for (int hot = 1; hot <= 2; hot++) {
        PfxBlockSamples many[] = { sampled(200), sampled(0), sampled(0), sampled(200) };
        PfxBlockSamples few[] = { sampled(1), sampled(0), sampled(0), sampled(0) };
        uint64_t bursts[] = { 40, 0, 0, 40 };

        many[hot] = sampled(200);
        bursts[hot] = 40;
        g_autofree float *by_samples = predict(diamond, many, NULL);
        g_autofree float *by_bursts = predict(diamond, few, bursts);
        assert_true(by_samples[hot] > by_samples[3 - hot] + logf(3));
        assert_true(by_bursts[hot] > by_bursts[3 - hot] + logf(3));
        assert_float_equal(by_samples[0], by_samples[3], 0);
    }
}

static void test_a_function_is_predicted_the_same_in_any_batch(void **state) {
    enum { FUNCTIONS = 80, MOST_BLOCKS = 40 };
    g_autoptr(PfxModel) model = pfx_model_load_builtin(NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed(4);
    PfxInput *inputs[FUNCTIONS];

    for (int i = 0; i < FUNCTIONS; i++) {
        PfxBlockSamples samples[MOST_BLOCKS];

        for (int block = 0; block < MOST_BLOCKS; block++)
            samples[block] = sampled((float)g_rand_int_range(random, 0, 9));
        inputs[i] = pfx_input_new(i ? random_graph(random) : pfx_graph_new(1), samples, NULL);
    }
    g_autofree float *together = pfx_model_predict(model, inputs, FUNCTIONS);
    for (size_t i = 0, row = 0; i < FUNCTIONS; i++) {
        g_autoptr(PfxGraph) graph = (PfxGraph *)inputs[i]->graph;
        g_autoptr(PfxInput) input = inputs[i];
        g_autofree float *alone = pfx_model_predict(model, &input, 1);

        for (uint32_t block = 0; block < graph->block_count; block++)
            assert_true(fabsf(alone[block] - together[row++]) < 1e-4F);
    }
}

/* Anything quadratic in memory, or recursive, would not survive. */
static void test_a_huge_switch_before_a_long_chain_gets_numbers(void **state) {
    enum { CASES = 10000, BLOCKS = 20000 };
    g_autoptr(PfxGraph) graph = pfx_graph_new(BLOCKS);
    g_autofree PfxBlockSamples *samples = g_new0(PfxBlockSamples, BLOCKS);

    for (uint32_t to = 1; to <= CASES; to++)
        g_array_append_vals(graph->edges, &(PfxEdge){ 0, to }, 1);
    for (uint32_t from = 1; from + 1 < BLOCKS; from++)
        g_array_append_vals(graph->edges, &(PfxEdge){ from, MAX(from, CASES) + 1 }, 1);
    samples[7] = sampled(500);
    g_autofree float *log_rates = predict(graph, samples, NULL);
    for (int block = 0; block < BLOCKS; block++)
        assert_true(isfinite(log_rates[block]));
    assert_true(log_rates[7] > log_rates[70]);
}

static void assert_refused(const char *bytes, size_t size, const char *cause) {
    g_autoptr(GError) error = NULL;

    assert_null(pfx_model_load(bytes, size, &error));
    assert_contains(error->message, "the weights are damaged");
    assert_contains(error->message, cause);
}

static void test_every_truncation_is_refused(void **state) {
    for (size_t cut = 0; cut < (size_t)(weights_end - weights); cut += cut < 64 ? 1 : 4999) {
        g_autofree char *bytes = g_memdup2(weights, cut);

        assert_refused(bytes, cut, "");
    }
}

static char *find(char *bytes, const char *text) {
    return memmem(bytes, weights_end - weights, text, strlen(text));
}

static void sign(char *bytes, size_t size) {
    enum { DIGEST = 64 };
    char *digest = find(bytes, "\"sha256\":\"") + strlen("\"sha256\":\"");
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);

    g_checksum_update(checksum, (guchar *)bytes, digest - bytes);
    g_checksum_update(checksum, (guchar *)digest + DIGEST, bytes + size - digest - DIGEST);
    memcpy(digest, g_checksum_get_string(checksum), DIGEST);
}

static void test_damage_is_refused_with_its_cause(void **state) {
    static const char *const edits[][3] = {
        { "\"head.bias\"", "\"head.bios\"", "tensor head.bias is missing" },
        { "\"F32\"", "\"I32\"", "tensor embed.weight" },
        { "\"ablations\":\"0", "\"ablations\":\"1", "'ablations' must be" },
        { "\"features\":\"1", "\"features\":\"2", "'features' must be" },
        { "\"dtype\":", "\"dtype\" ", "header" },
    };
    size_t size = weights_end - weights;

    for (size_t i = 0; i < G_N_ELEMENTS(edits); i++) {
        g_autofree char *bytes = g_memdup2(weights, size);

        memcpy(find(bytes, edits[i][0]), edits[i][1], strlen(edits[i][1]));
        sign(bytes, size);
        assert_refused(bytes, size, edits[i][2]);
    }
    for (size_t at = 0; at < size; at += at < 9000 ? 41 : 49999) { /* Densely in the header. */
        g_autofree char *flipped = g_memdup2(weights, size);

        flipped[at] ^= 1;
        assert_refused(flipped, size, at > 9000 ? "checksum" : "");
    }
}

static void test_a_weight_that_is_no_number_is_refused(void **state) {
    size_t size = weights_end - weights;
    g_autofree char *bytes = g_memdup2(weights, size);

    memcpy(bytes + size - sizeof(float), &(float){ NAN }, sizeof(float));
    sign(bytes, size);
    assert_refused(bytes, size, "tensor head.bias");
}

static void test_the_groups_cover_the_features(void **state) {
    int covered = 0;

    for (const PfxFeatureGroup *group = pfx_feature_groups; group->name; group++)
        covered += group->size;
    assert_int_equal(covered, PFX_FEATURES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_arm_that_was_sampled_or_counted_is_predicted_hotter),
        cmocka_unit_test(test_a_function_is_predicted_the_same_in_any_batch),
        cmocka_unit_test(test_a_huge_switch_before_a_long_chain_gets_numbers),
        cmocka_unit_test(test_every_truncation_is_refused),
        cmocka_unit_test(test_damage_is_refused_with_its_cause),
        cmocka_unit_test(test_a_weight_that_is_no_number_is_refused),
        cmocka_unit_test(test_the_groups_cover_the_features),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
