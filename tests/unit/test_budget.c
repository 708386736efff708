#include "daemon/budget.h"
#include "tests/unit/test.h"

#include <glib.h>

static void test_endless_demand_gets_its_share_and_the_savings(void **state) {
    enum { DAY_MS = 24 * 3600 * 1000, LONGEST_MS = 30000 };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    PfxBudget budget = { 0 };
    uint64_t start = 30 * (uint64_t)DAY_MS, now = start, spent = 0; /* After a quiet month. */

    assert_int_equal(pfx_budget_wait_ms(&budget, now), 0);
    while (now < start + DAY_MS) {
        uint64_t compile = g_rand_int_range(random, 1, LONGEST_MS);

        now += pfx_budget_wait_ms(&budget, now) + compile;
        pfx_budget_spend(&budget, now, compile);
        spent += compile;
        assert_in_range(spent, 0,
                        (now - start) * PFX_BUDGET_PERCENT / 100 + PFX_BUDGET_SAVINGS_MS +
                            LONGEST_MS);
    }
    assert_in_range(spent, (uint64_t)DAY_MS * PFX_BUDGET_PERCENT / 100, DAY_MS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_endless_demand_gets_its_share_and_the_savings),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
