/* Several functions' blocks side by side, as the rows of one matrix. */
#pragma once

#include "inference/inputs.h"

/* Some consecutive items of the order, all of one function. */
typedef struct {
    uint32_t start, length;
} PfxWindow;

typedef struct {
    size_t count;
    GArray *edges; /* PfxEdge, sorted by source. */
    uint32_t *order, *leader;
    float *successors, *predecessors, *equals; /* How many a row has; the last, if it leads. */
    GArray *windows;                           /* PfxWindow, longest first. */
} PfxRows;

/* Cuts each function's order into even windows of at most @window blocks. */
PfxRows *pfx_rows_of(PfxInput *const *inputs, size_t count, uint32_t window);
void pfx_rows_free(PfxRows *rows);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxRows, pfx_rows_free)
