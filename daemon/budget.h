/* CPU time for compiling: a tenth of the clock, saved up to two minutes. */
#pragma once

#include <stdint.h>

enum { PFX_BUDGET_PERCENT = 10, PFX_BUDGET_SAVINGS_MS = 120 * 1000 };

typedef struct {
    uint64_t paid_until_ms; /* When the clock will have made up for all that was spent. */
} PfxBudget;

static inline void pfx_budget_spend(PfxBudget *budget, uint64_t now_ms, uint64_t cpu_ms) {
    budget->paid_until_ms = (budget->paid_until_ms > now_ms ? budget->paid_until_ms : now_ms) +
                            cpu_ms * 100 / PFX_BUDGET_PERCENT;
}

/* How long the next compile must wait. */
static inline uint64_t pfx_budget_wait_ms(const PfxBudget *budget, uint64_t now_ms) {
    uint64_t covered_ms = now_ms + PFX_BUDGET_SAVINGS_MS * 100 / PFX_BUDGET_PERCENT;

    return budget->paid_until_ms > covered_ms ? budget->paid_until_ms - covered_ms : 0;
}
