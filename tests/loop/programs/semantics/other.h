/* What cases.c needs from a second source file. */
#pragma once

#include "probe.h"

typedef struct {
    const char *name;
    int (*apply)(int);
} Operation;

extern const Operation operations[2];
extern _Thread_local int shared_per_thread;

uint64_t statics_elsewhere(void);
int overridden(void);
int twice(int value);
int twice_alias(int value);
int chosen_at_load(int value);
