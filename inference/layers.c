/* Built with -ffast-math, so that the compiler vectorises expf() and sums. */
#include "inference/layers.h"

#include <cblas.h>
#include <math.h>

enum { GATES = 4 }; /* In PyTorch's order: input, forget, cell, output. */

static const float MAX_SCORE = 15, NEGATIVE_SLOPE = 0.2F, NORM_EPSILON = 1e-5F;

static void add_scaled(float *restrict out, const float *restrict in, float factor, size_t width) {
    for (size_t i = 0; i < width; i++)
        out[i] += factor * in[i];
}

static float *new_matrix(size_t rows, size_t width) {
    return g_malloc0_n(rows * width, sizeof(float));
}

void pfx_add_linear(const PfxLinear *linear, const float *in, size_t rows, float *out) {
    int inputs = (int)linear->inputs, outputs = (int)linear->outputs;

    for (size_t row = 0; row < rows; row++)
        add_scaled(out + row * outputs, linear->bias, 1, outputs);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)rows, outputs, inputs, 1, in, inputs,
                linear->weight, inputs, 1, out, outputs);
}

float *pfx_linear(const PfxLinear *linear, const float *in, size_t rows) {
    float *out = new_matrix(rows, linear->outputs);

    pfx_add_linear(linear, in, rows, out);
    return out;
}

void pfx_relu(float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = MAX(values[i], 0);
}

float *pfx_normalised(const PfxNorm *norm, const float *in, size_t rows) {
    size_t width = norm->width;
    float *out = new_matrix(rows, width);

    for (size_t row = 0; row < rows; row++, in += width) {
        float mean = 0, variance = 0;

        for (size_t i = 0; i < width; i++)
            mean += in[i] / (float)width;
        for (size_t i = 0; i < width; i++)
            variance += (in[i] - mean) * (in[i] - mean) / (float)width;
        float factor = 1 / sqrtf(variance + NORM_EPSILON);
        for (size_t i = 0; i < width; i++)
            out[row * width + i] = (in[i] - mean) * factor * norm->weight[i] + norm->bias[i];
    }
    return out;
}

void pfx_average_equals(const PfxRows *rows, float *matrix, size_t width, size_t stride) {
    g_autofree float *means = new_matrix(rows->count, width);

    for (size_t row = 0; row < rows->count; row++)
        add_scaled(means + rows->leader[row] * width, matrix + row * stride,
                   1 / rows->equals[rows->leader[row]], width);
    for (size_t row = 0; row < rows->count; row++)
        memcpy(matrix + row * stride, means + rows->leader[row] * width, width * sizeof(float));
}

float *pfx_embed(const PfxLinear *linear, const PfxRows *rows, PfxInput *const *inputs) {
    const PfxEdge *edges = (const PfxEdge *)rows->edges->data;
    size_t stride = linear->inputs;
    g_autofree float *views = new_matrix(rows->count, stride);

    for (size_t row = 0; row < rows->count; inputs++)
        for (size_t block = 0; block < (*inputs)->graph->block_count; block++, row++)
            memcpy(views + row * stride, (*inputs)->features + block * PFX_FEATURES,
                   PFX_FEATURES * sizeof(float));
    for (guint i = 0; i < rows->edges->len; i++) {
        float successors = rows->successors[edges[i].from];
        bool is_false = successors == 2 && i > 0 && edges[i - 1].from == edges[i].from;

        add_scaled(views + edges[i].from * stride + (1 + is_false) * PFX_FEATURES,
                   views + edges[i].to * stride, successors == 2 ? 1 : 1 / successors,
                   PFX_FEATURES);
    }
    return pfx_linear(linear, views, rows->count);
}

float *pfx_sage(const PfxLinear *linear, const PfxRows *rows, const float *in) {
    enum { SELF, PREDECESSORS, SUCCESSORS, EQUALS };
    size_t width = linear->outputs, stride = linear->inputs;
    g_autofree float *views = new_matrix(rows->count, stride);

    for (size_t row = 0; row < rows->count; row++) {
        memcpy(views + row * stride + SELF * width, in + row * width, width * sizeof(float));
        memcpy(views + row * stride + EQUALS * width, in + row * width, width * sizeof(float));
    }
    pfx_average_equals(rows, views + EQUALS * width, width, stride);
    for (guint i = 0; i < rows->edges->len; i++) {
        PfxEdge edge = g_array_index(rows->edges, PfxEdge, i);

        add_scaled(views + edge.to * stride + PREDECESSORS * width, in + edge.from * width,
                   1 / rows->predecessors[edge.to], width);
        add_scaled(views + edge.from * stride + SUCCESSORS * width, in + edge.to * width,
                   1 / rows->successors[edge.from], width);
    }
    return pfx_linear(linear, views, rows->count);
}

static inline float sigmoid(float x) {
    return 1 / (1 + expf(-fminf(fmaxf(x, -30), 30)));
}

static inline float hyperbolic_tangent(float x) {
    return 2 * sigmoid(2 * x) - 1;
}

static void step_cell(const float *restrict gates, float *restrict cell, float *restrict hidden,
                      size_t width) {
    for (size_t i = 0; i < width; i++) {
        cell[i] = sigmoid(gates[width + i]) * cell[i] +
                  sigmoid(gates[i]) * hyperbolic_tangent(gates[2 * width + i]);
        hidden[i] = sigmoid(gates[3 * width + i]) * hyperbolic_tangent(cell[i]);
    }
}

/* All windows take each step together. Those that have ended are last, and drop out. */
static void add_direction(const PfxLstm *lstm, bool backwards, const PfxRows *rows, const float *in,
                          float *out) {
    const PfxWindow *windows = (const PfxWindow *)rows->windows->data;
    size_t width = lstm->recurrent[backwards].inputs, active = rows->windows->len;
    g_autofree float *from_input = pfx_linear(&lstm->input[backwards], in, rows->count);
    g_autofree float *cells = new_matrix(active, width), *hidden = new_matrix(active, width);

    for (uint32_t step = 0; step < windows[0].length; step++) {
        while (windows[active - 1].length <= step)
            active--;
        g_autofree float *gates = pfx_linear(&lstm->recurrent[backwards], hidden, active);

        for (size_t i = 0; i < active; i++) {
            size_t row =
                rows->order[windows[i].start + (backwards ? windows[i].length - 1 - step : step)];

            add_scaled(gates + i * GATES * width, from_input + row * GATES * width, 1,
                       GATES * width);
            step_cell(gates + i * GATES * width, cells + i * width, hidden + i * width, width);
            add_scaled(out + (2 * row + backwards) * width, hidden + i * width, 1, width);
        }
    }
}

void pfx_add_lstm(const PfxLstm *lstm, const PfxRows *rows, const float *in, float *out) {
    add_direction(lstm, false, rows, in, out);
    add_direction(lstm, true, rows, in, out);
}

/* Matrices with a row for each head of each block. */
typedef struct {
    const float *values, *scores; /* A score as the one who looks, and one as the one seen. */
    float *sums, *weights;
    size_t width;
} Heads;

static void attend(const Heads *heads, size_t looker, size_t seen, size_t head) {
    size_t to = looker * PFX_HEADS + head, from = seen * PFX_HEADS + head;
    float score = heads->scores[2 * to] + heads->scores[2 * from + 1];
    float weight = expf(CLAMP(MAX(score, NEGATIVE_SLOPE * score), -MAX_SCORE, MAX_SCORE));

    heads->weights[to] += weight;
    add_scaled(heads->sums + to * heads->width, heads->values + from * heads->width, weight,
               heads->width);
}

void pfx_add_attention(const PfxAttention *attention, const PfxRows *rows, const float *in,
                       float *out) {
    size_t width = attention->values.outputs / PFX_HEADS, count = rows->count * PFX_HEADS;
    g_autofree float *values = pfx_linear(&attention->values, in, rows->count);
    g_autofree float *scores = pfx_linear(&attention->scores, in, rows->count);
    g_autofree float *sums = new_matrix(count, width), *weights = new_matrix(count, 1);
    Heads heads = { values, scores, sums, weights, width };

    for (size_t i = 0; i < count; i++)
        attend(&heads, i / PFX_HEADS, i / PFX_HEADS, i % PFX_HEADS);
    for (guint i = 0; i < rows->edges->len; i++) {
        PfxEdge edge = g_array_index(rows->edges, PfxEdge, i);

        for (size_t head = 0; head < PFX_HEADS / 2; head++) {
            attend(&heads, edge.to, edge.from, head);
            attend(&heads, edge.from, edge.to, PFX_HEADS / 2 + head);
        }
    }
    for (size_t i = 0; i < count; i++)
        add_scaled(out + i * width, sums + i * width, 1 / weights[i], width);
}
