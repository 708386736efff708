#include "inference/rows.h"

static int longest_first(const void *left, const void *right) {
    return (int)((const PfxWindow *)right)->length - (int)((const PfxWindow *)left)->length;
}

static void add_function(PfxRows *rows, uint32_t first, const PfxInput *input, uint32_t window) {
    uint64_t blocks = input->graph->block_count, windows = (blocks + window - 1) / window;

    for (uint32_t i = 0; i < blocks; i++) {
        rows->order[first + i] = first + input->structure->order[i];
        rows->leader[first + i] = first + input->structure->leader[i];
        rows->equals[rows->leader[first + i]]++;
    }
    for (guint i = 0; i < input->graph->edges->len; i++) {
        PfxEdge edge = g_array_index(input->graph->edges, PfxEdge, i);

        edge = (PfxEdge){ first + edge.from, first + edge.to };
        g_array_append_val(rows->edges, edge);
        rows->successors[edge.from]++;
        rows->predecessors[edge.to]++;
    }
    for (uint64_t i = 0; i < windows; i++) {
        uint32_t start = i * blocks / windows, end = (i + 1) * blocks / windows;

        g_array_append_vals(rows->windows, &(PfxWindow){ first + start, end - start }, 1);
    }
}

PfxRows *pfx_rows_of(PfxInput *const *inputs, size_t count, uint32_t window) {
    PfxRows *rows = g_new0(PfxRows, 1);

    for (size_t i = 0; i < count; i++)
        rows->count += inputs[i]->graph->block_count;
    rows->edges = g_array_new(FALSE, FALSE, sizeof(PfxEdge));
    rows->windows = g_array_new(FALSE, FALSE, sizeof(PfxWindow));
    rows->order = g_new(uint32_t, rows->count);
    rows->leader = g_new(uint32_t, rows->count);
    rows->successors = g_new0(float, rows->count);
    rows->predecessors = g_new0(float, rows->count);
    rows->equals = g_new0(float, rows->count);
    for (size_t i = 0, first = 0; i < count; first += inputs[i++]->graph->block_count)
        add_function(rows, first, inputs[i], window);
    g_array_sort(rows->windows, longest_first);
    return rows;
}

void pfx_rows_free(PfxRows *rows) {
    g_array_unref(rows->edges);
    g_array_unref(rows->windows);
    g_free(rows->order);
    g_free(rows->leader);
    g_free(rows->successors);
    g_free(rows->predecessors);
    g_free(rows->equals);
    g_free(rows);
}
