/* Memory that generated code, the client and the daemon all touch. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The counters of a counting image begin with a hash table of the values seen at value sites. */
enum { PFX_VALUE_SLOT_BITS = 13, PFX_VALUE_SLOTS = 1 << PFX_VALUE_SLOT_BITS };
enum { PFX_VALUE_BITS = 47, PFX_MAX_VALUE_SITES = (1 << (64 - PFX_VALUE_BITS)) - 1 };
#define PFX_VALUE_MASK ((UINT64_C(1) << PFX_VALUE_BITS) - 1)

typedef struct {
    uint64_t key; /* (site + 1) << PFX_VALUE_BITS | value, or 0 while the slot is free. */
    uint64_t count;
} PfxValueSlot;

typedef struct {
    PfxValueSlot values[PFX_VALUE_SLOTS];
    uint64_t counts[];
} PfxCounters;

/* Such sizes, a small structure's, are recorded exactly. The rest fall into LLVM's buckets. */
static inline bool pfx_is_few_words(uint64_t size) {
    return size > 0 && size <= 128 && size % 8 == 0;
}

static inline uint64_t pfx_size_bucket(uint64_t size) {
    if (size > 512)
        return 513;
    if (size <= 8 || (size & (size - 1)) == 0)
        return size;
    return (UINT64_C(1) << (63 - __builtin_clzll(size))) + 1;
}

/* The counters of an optimised image are an array of these. During a trial the entry of a unit
 * function jumps to a thunk, which counts the call and goes on to the version under test. */
typedef struct {
    _Alignas(64) uint64_t calls;
    uint64_t target;
} PfxUnit;

enum { PFX_MAX_UNITS = 6 };

/* The way out for a call that stays in a loop of code that is no longer wanted. Private to each
 * process. While armed, a loop counts its passes, and goes on in @resume once that is set. */
typedef struct {
    uint64_t passes, resume;
} PfxEscape;

typedef struct {
    uint64_t is_armed;
    PfxEscape loops[];
} PfxEscapes;

#define PFX_ESCAPES_BYTES(loops) (sizeof(PfxEscapes) + (loops) * sizeof(PfxEscape))

/* A patchable entry on x86-64 is `test $imm32,%eax`, which one byte turns into `jmp rel32`. */
#define PFX_X86_ENTRY "\xa9PFX1"
#define PFX_X86_ENDBR "\xf3\x0f\x1e\xfa"
