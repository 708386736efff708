/* Compiled to bitcode and linked into every counting image, so this runs in the application. */
#include "proto/layout.h"

enum { MAX_PROBES = 16 };

extern PfxCounters counters __asm__("profix.counters") __attribute__((visibility("hidden")));
extern volatile char counting __asm__("profix.counting") __attribute__((visibility("hidden")));

/* Threads may race on a count and lose an increment, as they do on block counters. */
__attribute__((noinline)) static void record_value(uint64_t site, uint64_t value) {
    uint64_t key = (site + 1) << PFX_VALUE_BITS | (value & PFX_VALUE_MASK);
    uint64_t home = key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - PFX_VALUE_SLOT_BITS);

#pragma nounroll
    for (uint64_t probe = 0; probe < MAX_PROBES; probe++) {
        PfxValueSlot *slot = &counters.values[(home + probe) % PFX_VALUE_SLOTS];
        uint64_t owner = __atomic_load_n(&slot->key, __ATOMIC_RELAXED);

        if (owner == 0 && __atomic_compare_exchange_n(&slot->key, &owner, key, false,
                                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            owner = key;
        if (owner == key) {
            __atomic_store_n(&slot->count, __atomic_load_n(&slot->count, __ATOMIC_RELAXED) + 1,
                             __ATOMIC_RELAXED);
            return;
        }
    }
}

__attribute__((noinline)) static void record_size(uint64_t site, uint64_t size) {
    record_value(site, pfx_is_few_words(size) ? size : pfx_size_bucket(size));
}

__attribute__((always_inline)) void profix_note_call(uint64_t site, uint64_t target) {
    if (counting)
        record_value(site, target);
}

__attribute__((always_inline)) void profix_note_size(uint64_t site, uint64_t size) {
    if (counting)
        record_size(site, size);
}
