/* From machine code to the source locations behind it. */
#pragma once

#include "binary/binary.h"

typedef struct {
    const char *function; /* Linkage name. */
    const char *unit;     /* The source file that was compiled, without its folder. */
    unsigned line, column, discriminator;
} PfxFrame;

/* A run of machine code with one inline stack, innermost frame first. */
typedef struct {
    uint64_t address, size;
    bool starts_function;
    const PfxFrame *frames;
    size_t depth;
} PfxCodeRun;

typedef void PfxCodeVisitor(const PfxCodeRun *run, void *data);

/* Visits all the code of each function that holds one of @addresses, which are sorted. */
void pfx_walk_code(PfxBinary *binary, const uint64_t *addresses, size_t count,
                   PfxCodeVisitor *visit, void *data);

/* The set of linkage names of functions that were inlined anywhere. It points into @binary. */
GHashTable *pfx_inlined_functions(PfxBinary *binary);

bool pfx_has_split_dwarf_4(PfxBinary *binary);
