#include "inference/model.h"

#include "inference/layers.h"
#include "inference/tensors.h"
#include "inference/weights.h"

#include <math.h>

PFX_EMBED(builtin_weights, PFX_EMBEDDED);

enum { MAX_LAYERS = 32, MAX_WIDTH = 1024, MAX_WINDOW = 1 << 20 };
enum { BATCH_ROWS = 512 }; /* Enough for fast products, and few enough to stay in the cache. */
enum { LOGIT, SCALE, OUTPUTS };

/* An LSTM, then SAGEAttention. Each of the three steps adds to the state. */
typedef struct {
    PfxNorm sequence_norm, graph_norm, feed_norm;
    PfxLstm sequence;
    PfxLinear sage, merge, expand, contract;
    PfxAttention attention;
} Layer;

struct PfxModel {
    size_t width, window;
    PfxLinear embed, sage, fuse_sequence, fuse_graph, head;
    PfxLstm sequence;
    Layer layers[MAX_LAYERS];
    int layer_count;
};

typedef struct {
    PfxTensors *tensors;
    const char *prefix;
    size_t width;
} Loader;

static const float *find(const Loader *loader, const char *name, const char *part, size_t length) {
    g_autofree char *layer = g_strconcat(loader->prefix, name, NULL);

    return pfx_tensors_find(loader->tensors, layer, part, length);
}

static PfxLinear load_linear(const Loader *loader, const char *name, size_t inputs,
                             size_t outputs) {
    const float *weight = find(loader, name, "weight", inputs * outputs);

    return (PfxLinear){ weight, find(loader, name, "bias", outputs), inputs, outputs };
}

static PfxNorm load_norm(const Loader *loader, const char *name) {
    PfxLinear diagonal = load_linear(loader, name, 1, loader->width);

    return (PfxNorm){ diagonal.weight, diagonal.bias, loader->width };
}

static PfxLstm load_lstm(const Loader *loader) {
    static const char *const names[] = { "sequence.directions.0", "sequence.directions.1" };
    size_t width = loader->width, hidden = width / 2, gates = 4 * hidden;
    PfxLstm lstm;

    for (int i = 0; i < 2; i++) {
        lstm.input[i] = (PfxLinear){ find(loader, names[i], "weight_ih_l0", width * gates),
                                     find(loader, names[i], "bias_ih_l0", gates), width, gates };
        lstm.recurrent[i] =
            (PfxLinear){ find(loader, names[i], "weight_hh_l0", hidden * gates),
                         find(loader, names[i], "bias_hh_l0", gates), hidden, gates };
    }
    return lstm;
}

static Layer load_layer(PfxTensors *tensors, int number, size_t width) {
    g_autofree char *prefix = g_strdup_printf("layers.%d.", number);
    const Loader *loader = &(Loader){ tensors, prefix, width };

    return (Layer){
        .sequence_norm = load_norm(loader, "sequence_norm"),
        .graph_norm = load_norm(loader, "graph_norm"),
        .feed_norm = load_norm(loader, "feed_norm"),
        .sequence = load_lstm(loader),
        .sage = load_linear(loader, "graph.sage.linear", 4 * width, width),
        .merge = load_linear(loader, "merge", width, width),
        .expand = load_linear(loader, "expand", width, 2 * width),
        .contract = load_linear(loader, "contract", 2 * width, width),
        .attention = { load_linear(loader, "graph.gat.values", width, width),
                       load_linear(loader, "graph.gat.scores", width, 2 * PFX_HEADS) },
    };
}

PfxModel *pfx_model_load(const char *bytes, size_t size, GError **error) {
    g_auto(PfxTensors) tensors = pfx_tensors_open(bytes, size);
    g_autoptr(PfxModel) model = g_new0(PfxModel, 1);

    pfx_tensors_setting(&tensors, "features", PFX_FEATURES, PFX_FEATURES);
    pfx_tensors_setting(&tensors, "ablations", 0, 0);
    model->window = pfx_tensors_setting(&tensors, "window", 1, MAX_WINDOW);
    model->layer_count = pfx_tensors_setting(&tensors, "layers", 1, MAX_LAYERS);
    size_t width = pfx_tensors_setting(&tensors, "width", PFX_HEADS, MAX_WIDTH);
    const Loader *loader = &(Loader){ &tensors, "", width };

    if (width % PFX_HEADS != 0)
        pfx_fail(&tensors.failure, "'width' must be a multiple of %d", PFX_HEADS);
    model->width = width;
    model->embed = load_linear(loader, "embed", 3 * PFX_FEATURES, width);
    model->sequence = load_lstm(loader);
    model->sage = load_linear(loader, "sage.linear", 4 * width, width);
    model->fuse_sequence = load_linear(loader, "fuse_sequence", width, width);
    model->fuse_graph = load_linear(loader, "fuse_graph", width, width);
    model->head = load_linear(loader, "head", width, OUTPUTS);
    for (int i = 0; i < model->layer_count; i++)
        model->layers[i] = load_layer(&tensors, i, width);
    if (tensors.failure) {
        pfx_fail(error, "the weights are damaged, or are another model's: %s",
                 tensors.failure->message);
        return NULL;
    }
    return g_steal_pointer(&model);
}

PfxModel *pfx_model_load_builtin(GError **error) {
    return pfx_model_load(builtin_weights, builtin_weights_end - builtin_weights, error);
}

void pfx_model_free(PfxModel *model) {
    g_free(model);
}

static float *encode(const PfxModel *model, const PfxRows *rows, PfxInput *const *inputs) {
    size_t size = rows->count * model->width;
    float *state = pfx_embed(&model->embed, rows, inputs);
    g_autofree float *sequence = g_new0(float, size), *graph = pfx_sage(&model->sage, rows, state);

    pfx_add_lstm(&model->sequence, rows, state, sequence);
    pfx_relu(graph, size);
    pfx_add_linear(&model->fuse_sequence, sequence, rows->count, state);
    pfx_add_linear(&model->fuse_graph, graph, rows->count, state);
    return state;
}

static void refine(const Layer *layer, const PfxRows *rows, float *state) {
    g_autofree float *for_sequence = pfx_normalised(&layer->sequence_norm, state, rows->count);
    pfx_add_lstm(&layer->sequence, rows, for_sequence, state);

    g_autofree float *for_graph = pfx_normalised(&layer->graph_norm, state, rows->count);
    g_autofree float *messages = pfx_sage(&layer->sage, rows, for_graph);
    pfx_add_attention(&layer->attention, rows, for_graph, messages);
    pfx_relu(messages, rows->count * layer->sage.outputs);
    pfx_add_linear(&layer->merge, messages, rows->count, state);

    g_autofree float *for_feed = pfx_normalised(&layer->feed_norm, state, rows->count);
    g_autofree float *expanded = pfx_linear(&layer->expand, for_feed, rows->count);
    pfx_relu(expanded, rows->count * layer->expand.outputs);
    pfx_add_linear(&layer->contract, expanded, rows->count, state);
}

/* A softmax gives each block's share, and the blocks vote on their total with those shares. */
static void read_off(const float *outputs, size_t blocks, float *log_rates) {
    double peak = outputs[LOGIT], sum = 0, votes = 0;

    for (size_t i = 0; i < blocks; i++)
        peak = MAX(peak, outputs[i * OUTPUTS + LOGIT]);
    for (size_t i = 0; i < blocks; i++) {
        double weight = exp(outputs[i * OUTPUTS + LOGIT] - peak);

        sum += weight;
        votes += weight * outputs[i * OUTPUTS + SCALE];
    }
    for (size_t i = 0; i < blocks; i++)
        log_rates[i] = (float)(outputs[i * OUTPUTS + LOGIT] - peak - log(sum) + votes / sum);
}

static void predict_batch(const PfxModel *model, PfxInput *const *inputs, size_t count,
                          float *log_rates) {
    g_autoptr(PfxRows) rows = pfx_rows_of(inputs, count, model->window);
    g_autofree float *state = encode(model, rows, inputs);

    for (int i = 0; i < model->layer_count; i++)
        refine(&model->layers[i], rows, state);
    g_autofree float *outputs = pfx_linear(&model->head, state, rows->count);
    pfx_average_equals(rows, outputs, OUTPUTS, OUTPUTS);
    for (size_t i = 0, first = 0; i < count; first += inputs[i++]->graph->block_count)
        read_off(outputs + first * OUTPUTS, inputs[i]->graph->block_count, log_rates + first);
}

float *pfx_model_predict(const PfxModel *model, PfxInput *const *inputs, size_t count) {
    size_t total = 0, done = 0;

    for (size_t i = 0; i < count; i++)
        total += inputs[i]->graph->block_count;
    float *log_rates = g_new(float, total);
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t rows = 0;

        while (end < count && rows < BATCH_ROWS)
            rows += inputs[end++]->graph->block_count;
        predict_batch(model, inputs + first, end - first, log_rates + done);
        done += rows;
    }
    return log_rates;
}
