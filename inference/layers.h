/* The GNN's layers, each the twin of one in train/model.py. A matrix has a row for each block.
 * Functions that return one allocate it; the others add to @out. */
#pragma once

#include "inference/rows.h"

enum { PFX_HEADS = 4 }; /* Half attend to predecessors, and half to successors. */

typedef struct {
    const float *weight, *bias;
    size_t inputs, outputs;
} PfxLinear;

typedef struct {
    const float *weight, *bias;
    size_t width;
} PfxNorm;

typedef struct {
    PfxLinear input[2], recurrent[2]; /* Forwards and backwards; each fills half of a row. */
} PfxLstm;

typedef struct {
    PfxLinear values, scores;
} PfxAttention;

float *pfx_linear(const PfxLinear *linear, const float *in, size_t rows);
void pfx_add_linear(const PfxLinear *linear, const float *in, size_t rows, float *out);
void pfx_relu(float *values, size_t count);
float *pfx_normalised(const PfxNorm *norm, const float *in, size_t rows);

/* Replaces the first @width numbers of each row by their mean over the blocks of one leader. */
void pfx_average_equals(const PfxRows *rows, float *matrix, size_t width, size_t stride);

/* Of each block's features beside those of its true and its false successor. */
float *pfx_embed(const PfxLinear *linear, const PfxRows *rows, PfxInput *const *inputs);

/* Of each block beside the means of its predecessors, its successors and its equals. */
float *pfx_sage(const PfxLinear *linear, const PfxRows *rows, const float *in);

void pfx_add_lstm(const PfxLstm *lstm, const PfxRows *rows, const float *in, float *out);
void pfx_add_attention(const PfxAttention *attention, const PfxRows *rows, const float *in,
                       float *out);
