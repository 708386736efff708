#include "inference/model.h"

#include "inference/weights.h"

#include <cblas.h>
#include <math.h>

PFX_EMBED(builtin_weights, PFX_EMBEDDED);

enum { MAX_LAYERS = 32, MAX_WIDTH = 1024 };

/* A block is mixed with the means over its predecessors, its successors and its function. */
enum { SELF, PREDECESSORS, SUCCESSORS, FUNCTION, VIEWS };

typedef struct {
    const float *weight, *bias;
    int inputs, outputs;
} Linear;

struct PfxModel {
    Linear embed, mix[MAX_LAYERS], update[MAX_LAYERS], head;
    int layers;
};

typedef struct {
    json_t *header;
    const char *data;
    size_t size;
} Tensors;

static const float *find_tensor(const Tensors *tensors, const char *layer, const char *part,
                                size_t length) {
    g_autofree char *name = g_strconcat(layer, ".", part, NULL);
    json_int_t start, end;
    const char *type;

    if (json_unpack(tensors->header, "{s:{s:s,s:[II]}}", name, "dtype", &type, "data_offsets",
                    &start, &end) != 0 ||
        !g_str_equal(type, "F32") || start < 0 || start > end || (size_t)end > tensors->size ||
        (size_t)(end - start) != length * sizeof(float) ||
        (uintptr_t)(tensors->data + start) % sizeof(float) != 0)
        return NULL;
    const float *values = (const float *)(tensors->data + start);
    for (size_t i = 0; i < length; i++)
        if (!isfinite(values[i]))
            return NULL;
    return values;
}

static bool load_linear(const Tensors *tensors, const char *name, int inputs, int outputs,
                        Linear *linear, GError **error) {
    *linear = (Linear){ find_tensor(tensors, name, "weight", (size_t)inputs * outputs),
                        find_tensor(tensors, name, "bias", outputs), inputs, outputs };
    return (linear->weight && linear->bias) ||
           pfx_fail(error, "the weights are damaged: layer %s is missing or malformed", name);
}

static bool load_layers(PfxModel *model, const Tensors *tensors, GError **error) {
    int width;

    if (json_unpack(tensors->header, "{s:{s:[i]}}", "embed.bias", "shape", &width) != 0 ||
        width < 1 || width > MAX_WIDTH)
        return pfx_fail(error, "the weights are damaged: no readable header");
    for (; model->layers < MAX_LAYERS; model->layers++) {
        g_autofree char *mix = g_strdup_printf("mix.%d", model->layers);
        g_autofree char *update = g_strdup_printf("update.%d", model->layers);
        g_autofree char *first_tensor = g_strconcat(mix, ".weight", NULL);

        if (!json_object_get(tensors->header, first_tensor))
            break;
        if (!load_linear(tensors, mix, VIEWS * width, width, &model->mix[model->layers], error) ||
            !load_linear(tensors, update, width, width, &model->update[model->layers], error))
            return false;
    }
    return load_linear(tensors, "embed", PFX_FEATURES, width, &model->embed, error) &&
           load_linear(tensors, "head", width, 1, &model->head, error);
}

PfxModel *pfx_model_load(const char *bytes, size_t size, GError **error) {
    g_autoptr(PfxModel) model = g_new0(PfxModel, 1);
    uint64_t header_size = UINT64_MAX;

    if (size >= sizeof header_size)
        memcpy(&header_size, bytes, sizeof header_size);
    if (size < sizeof header_size || header_size > size - sizeof header_size) {
        pfx_fail(error, "the weights are damaged: the file is cut short");
        return NULL;
    }
    g_autoptr(json_t) header = json_loadb(bytes + sizeof header_size, header_size, 0, NULL);
    size_t data_start = sizeof header_size + header_size;

    return load_layers(model, &(Tensors){ header, bytes + data_start, size - data_start }, error)
               ? g_steal_pointer(&model)
               : NULL;
}

PfxModel *pfx_model_load_builtin(GError **error) {
    return pfx_model_load(builtin_weights, builtin_weights_end - builtin_weights, error);
}

void pfx_model_free(PfxModel *model) {
    g_free(model);
}

/* out += in * weight^T + bias */
static void add_linear(const Linear *linear, const float *in, float *out, size_t rows) {
    for (size_t row = 0; row < rows; row++)
        cblas_saxpy(linear->outputs, 1, linear->bias, 1, out + row * linear->outputs, 1);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)rows, linear->outputs, linear->inputs,
                1, in, linear->inputs, linear->weight, linear->inputs, 1, out, linear->outputs);
}

static float *apply_with_relu(const Linear *linear, const float *in, size_t rows) {
    float *out = g_new0(float, rows * linear->outputs);

    add_linear(linear, in, out, rows);
    for (size_t i = 0; i < rows * linear->outputs; i++)
        out[i] = MAX(out[i], 0);
    return out;
}

static float *gather_views(const PfxGraph *graph, const float *state, int width) {
    size_t rows = graph->block_count;
    float *views = g_new0(float, rows *VIEWS *width);
    g_autofree float *degrees = g_new0(float, rows *VIEWS), *mean = g_new0(float, width);

    for (guint i = 0; i < graph->edges->len; i++) {
        PfxEdge edge = g_array_index(graph->edges, PfxEdge, i);
        size_t into = (size_t)edge.to * VIEWS + PREDECESSORS,
               from = (size_t)edge.from * VIEWS + SUCCESSORS;

        cblas_saxpy(width, 1, state + (size_t)edge.from * width, 1, views + into * width, 1);
        cblas_saxpy(width, 1, state + (size_t)edge.to * width, 1, views + from * width, 1);
        degrees[into]++;
        degrees[from]++;
    }
    for (size_t row = 0; row < rows; row++)
        cblas_saxpy(width, 1 / (float)rows, state + row * width, 1, mean, 1);
    for (size_t row = 0; row < rows; row++) {
        size_t first = row * VIEWS;

        cblas_scopy(width, state + row * width, 1, views + (first + SELF) * width, 1);
        cblas_scopy(width, mean, 1, views + (first + FUNCTION) * width, 1);
        for (size_t view = first + PREDECESSORS; view <= first + SUCCESSORS; view++)
            cblas_sscal(width, 1 / MAX(degrees[view], 1), views + view * width, 1);
    }
    return views;
}

float *pfx_model_predict(const PfxModel *model, const PfxGraph *graph, const float *features) {
    size_t rows = graph->block_count;
    g_autofree float *state = apply_with_relu(&model->embed, features, rows);
    float *log_rates = g_new0(float, rows);

    for (int layer = 0; layer < model->layers; layer++) {
        g_autofree float *views = gather_views(graph, state, model->embed.outputs);
        g_autofree float *mixed = apply_with_relu(&model->mix[layer], views, rows);

        add_linear(&model->update[layer], mixed, state, rows);
    }
    add_linear(&model->head, state, log_rates, rows);
    return log_rates;
}
