/* Sampled machine code, as any CPU has it. A stretch is code that always runs from end to end, so
 * all its instructions ran equally often, however unevenly the timer hit them. */
#pragma once

#include "common/common.h"

/* Each is a bit's number. */
typedef enum {
    PFX_CODE_LOAD,
    PFX_CODE_STORE,
    PFX_CODE_STACK,
    PFX_CODE_VECTOR,
    PFX_CODE_SLOW, /* Divides, locks or repeats. */
    PFX_CODE_CALL,
    PFX_CODE_BRANCH,
    PFX_CODE_JUMP, /* Or anything else that never goes on to the next instruction. */
    PFX_CODE_INDIRECT,
    PFX_CODE_PADDING,
    PFX_CODE_KINDS,
} PfxCodeKind;

/* Samples per instruction. */
typedef struct {
    float mean;
    float even; /* The mean of their roots, squared, which one stalled instruction hardly moves. */
    float trimmed; /* The mean without the most sampled instruction. */
    float floor;   /* The least over as many in a row as a CPU retires in a cycle. */
} PfxDensity;

typedef struct {
    uint64_t address;
    uint32_t size, kinds;
    uint64_t target; /* Of a direct branch or jump, or 0. */
    float samples;

    /* From pfx_find_stretches(). A timer names the instruction after the one that took long. */
    uint32_t kinds_before; /* A jump's target comes after a jump. */
    float skid_samples;    /* Its share of the samples on the instructions that can follow it. */
    uint32_t stretch;
    PfxDensity density; /* Of its stretch. */
} PfxInstruction;

static inline bool pfx_is(const PfxInstruction *instruction, PfxCodeKind kind) {
    return instruction->kinds >> kind & 1;
}

/* @code is one function, in order. */
void pfx_find_stretches(PfxInstruction *code, size_t count);
