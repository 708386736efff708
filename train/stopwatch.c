/* Times repair's steps on one graph, for bench/repair.py, and prints milliseconds and memory as
 * JSON. usage: stopwatch BLOCKS <EDGES      EDGES is pairs of 32-bit block numbers, sorted by
 * source. */
#include "inference/model.h"
#include "worker/repair.h"

#include <math.h>
#include <time.h>

enum { BLOCKS_PER_TRY = 20000, TRIES = 5 };

static double cpu_ms(void) {
    return 1000.0 * (double)clock() / CLOCKS_PER_SEC;
}

/* getrusage() would count the parent's peak too. */
static double peak_megabytes(void) {
    g_autofree char *status = NULL;

    if (!g_file_get_contents("/proc/self/status", &status, NULL, NULL))
        return NAN;
    return g_ascii_strtod(strstr(status, "VmHWM:") + strlen("VmHWM:"), NULL) / 1024;
}

int main(int argc, char **argv) {
    guint64 blocks;
    PfxEdge edge;

    if (argc != 2 || !g_ascii_string_to_unsigned(argv[1], 10, 1, INT32_MAX, &blocks, NULL)) {
        g_printerr("usage: stopwatch BLOCKS <EDGES\n");
        return 2;
    }
    g_autoptr(PfxModel) model = pfx_model_load_builtin(NULL);
    g_autoptr(PfxGraph) graph = pfx_graph_new(blocks);
    g_autofree PfxBlockSamples *samples = g_new0(PfxBlockSamples, blocks);
    g_autofree double *counts = g_new(double, blocks);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    while (fread(&edge, sizeof edge, 1, stdin) == 1 && edge.from < blocks && edge.to < blocks)
        g_array_append_val(graph->edges, edge);
    for (size_t i = 0; i < blocks; i++) {
        float hits = (float)g_rand_int_range(random, 0, 9);

        graph->blocks[i].static_frequency = 1;
        samples[i] = (PfxBlockSamples){ hits, 1, hits / 4, .instructions = 4 };
    }

    double idle_megabytes = peak_megabytes(), features_ms = INFINITY, model_ms = INFINITY;
    guint64 repeats = MAX(BLOCKS_PER_TRY / blocks, 1);
    for (int try = 0; try < TRIES; try++) {
        double in_features = 0, in_model = 0;

        for (guint64 i = 0; i < repeats; i++) {
            double start = cpu_ms();
            g_autoptr(PfxInput) input = pfx_input_new(graph, samples, NULL);
            double middle = cpu_ms();
            g_autofree float *log_rates = pfx_model_predict(model, &input, 1);

            in_model += cpu_ms() - middle;
            in_features += middle - start;
            for (size_t block = 0; block < blocks; block++)
                counts[block] = 1e9 * exp((double)log_rates[block]);
        }
        features_ms = MIN(features_ms, in_features / (double)repeats);
        model_ms = MIN(model_ms, in_model / (double)repeats);
    }
    double megabytes = peak_megabytes() - idle_megabytes, start = cpu_ms();
    pfx_conserve_flow(graph, counts, NULL);
    printf("{\"features\": %f, \"model\": %f, \"solver\": %f, \"megabytes\": %f}\n", features_ms,
           model_ms, cpu_ms() - start, megabytes);
    return 0;
}
