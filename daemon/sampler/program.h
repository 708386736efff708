/* Shared by the eBPF program and its loader. */
#pragma once

#include <linux/types.h>

enum { PFX_SAMPLED_FRAMES = 32 };

typedef struct {
    __u32 pid;
    __u32 depth;
    __u64 addresses[PFX_SAMPLED_FRAMES];
} PfxBpfStack;
