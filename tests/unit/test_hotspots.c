#include "daemon/tuner/hotspots.h"
#include "tests/unit/test.h"

enum { FIRST = 0x1000, SECOND = 0x2000 };

static bool has_kept_code;

static int create(void **state) {
    Pfx__Symbol first = { .offset = FIRST, .size = 0x100 },
                second = { .offset = SECOND, .size = 0x100 };

    has_kept_code = false;
    *state = pfx_hotspots_new((Pfx__Symbol *[]){ &first, &second }, 2);
    return 0;
}

static int destroy(void **state) {
    pfx_hotspots_free(*state);
    return 0;
}

static void run(PfxHotspots *hotspots, uint64_t offset, int seconds) {
    for (int i = 0; i < seconds; i++) {
        pfx_hotspots_add(hotspots, offset, PFX_NS_PER_S);
        pfx_hotspots_update(hotspots, has_kept_code);
    }
}

static size_t claim(PfxHotspots *hotspots, PfxPurpose purpose, uint64_t *first) {
    Pfx__Compile *request = pfx_message_new(&pfx__compile__descriptor);

    pfx_hotspots_claim(hotspots, purpose, request);
    size_t count = request->n_hot;
    *first = count ? request->hot[0] : 0;
    pfx_message_free(request);
    return count;
}

static void test_shares_are_of_all_samples(void **state) {
    pfx_hotspots_add(*state, FIRST + 0x10, 300);
    pfx_hotspots_add(*state, FIRST + 0x100, 100); /* Just past its end. */
    pfx_hotspots_add(*state, UINT64_MAX, 600);
    pfx_hotspots_update(*state, false);
    assert_float_equal(pfx_hotspots_unclaimed(*state, PFX_FOR_COUNTING), 0.3, 1e-6);
}

static void test_a_claim_holds_for_its_purpose_until_released(void **state) {
    uint64_t first;

    run(*state, FIRST, 5);
    assert_int_equal(claim(*state, PFX_FOR_COUNTING, &first), 1);
    assert_int_equal(first, FIRST);
    assert_float_equal(pfx_hotspots_unclaimed(*state, PFX_FOR_COUNTING), 0, 1e-6);
    assert_float_equal(pfx_hotspots_unclaimed(*state, PFX_FOR_OPTIMISING), 1, 1e-6);
    pfx_hotspots_release(*state, PFX_FOR_COUNTING);
    assert_float_equal(pfx_hotspots_unclaimed(*state, PFX_FOR_COUNTING), 1, 1e-6);
}

static void test_a_new_phase_shows_soon_and_the_old_one_fades(void **state) {
    uint64_t first;

    run(*state, FIRST, 600);
    claim(*state, PFX_FOR_OPTIMISING, &first);
    run(*state, SECOND, 10);
    assert_float_equal(pfx_hotspots_unclaimed(*state, PFX_FOR_OPTIMISING), 0.632, 0.01);
    assert_int_equal(claim(*state, PFX_FOR_OPTIMISING, &first), 2);
    run(*state, SECOND, 120);
    assert_int_equal(claim(*state, PFX_FOR_OPTIMISING, &first), 1);
    assert_int_equal(first, SECOND);
}

static void test_an_original_that_runs_again_is_news(void **state) {
    uint64_t first;

    run(*state, FIRST, 10);
    claim(*state, PFX_FOR_OPTIMISING, &first);
    has_kept_code = true;
    run(*state, FIRST, 10); /* As if it had been skipped. */
    assert_float_equal(pfx_hotspots_unclaimed(*state, PFX_FOR_OPTIMISING), 0, 1e-6);
    run(*state, UINT64_MAX, 60);
    run(*state, FIRST, 3);
    assert_true(pfx_hotspots_unclaimed(*state, PFX_FOR_OPTIMISING) > 0.2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_an_original_that_runs_again_is_news, create, destroy),
        cmocka_unit_test_setup_teardown(test_shares_are_of_all_samples, create, destroy),
        cmocka_unit_test_setup_teardown(test_a_claim_holds_for_its_purpose_until_released, create,
                                        destroy),
        cmocka_unit_test_setup_teardown(test_a_new_phase_shows_soon_and_the_old_one_fades, create,
                                        destroy),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
