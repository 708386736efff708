#include "profile/structure.h"

#define NONE UINT32_MAX

/* For each node, a list of the edges that end there, latest first. Item 2 * N is the source of edge
 * N and item 2 * N + 1 its target, so item ^ 1 is the far end. */
typedef struct {
    uint32_t *first, *next;
    const uint32_t *node_of;
} Ends;

static void clear_ends(Ends *ends) {
    g_free(ends->first);
    g_free(ends->next);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Ends, clear_ends)

enum { SOURCES = 1, TARGETS = 2 };

static Ends list_ends(const GArray *edges, uint32_t nodes, int which) {
    Ends ends = { g_new(uint32_t, nodes), g_new(uint32_t, 2 * edges->len + 1),
                  (const uint32_t *)edges->data };

    memset(ends.first, 0xff, nodes * sizeof *ends.first);
    for (uint32_t item = 0; item < 2 * edges->len; item++)
        if (which & (item % 2 ? TARGETS : SOURCES)) {
            ends.next[item] = ends.first[ends.node_of[item]];
            ends.first[ends.node_of[item]] = item;
        }
    return ends;
}

/* Depth first, which uses up @ends. Fills @post_order and returns its length. Sets @came_by of each
 * node that it finds to the item at that node through which it did. */
static uint32_t search(Ends *ends, uint32_t root, uint32_t *post_order, uint32_t *came_by) {
    uint32_t length = 0;

    for (uint32_t node = root;;) {
        uint32_t item = ends->first[node];

        if (item != NONE) {
            uint32_t far = ends->node_of[item ^ 1];

            ends->first[node] = ends->next[item];
            if (far != root && came_by[far] == NONE) {
                came_by[far] = item ^ 1;
                node = far;
            }
            continue;
        }
        post_order[length++] = node;
        if (node == root)
            return length;
        node = ends->node_of[came_by[node] ^ 1];
    }
}

static uint32_t *new_unset(uint32_t count) {
    return memset(g_new(uint32_t, count), 0xff, count * sizeof(uint32_t));
}

static uint32_t *reverse_post_order(const PfxGraph *graph) {
    g_auto(Ends) ends = list_ends(graph->edges, graph->block_count, SOURCES);
    g_autofree uint32_t *post_order = g_new(uint32_t, graph->block_count);
    g_autofree uint32_t *came_by = new_unset(graph->block_count);
    uint32_t *order = g_new(uint32_t, graph->block_count), length = 0;

    for (uint32_t i = search(&ends, 0, post_order, came_by); i-- > 0;)
        order[length++] = post_order[i];
    for (uint32_t block = 1; block < graph->block_count; block++)
        if (came_by[block] == NONE)
            order[length++] = block;
    return order;
}

/* Each block's is where its forward edges' sources meet in the tree so far. Every block also points
 * to a far ancestor, in a skew-binary pattern, so that meeting takes logarithmic time. */
static uint32_t *dominators(const PfxGraph *graph, const uint32_t *order) {
    g_auto(Ends) ends = list_ends(graph->edges, graph->block_count, TARGETS);
    g_autofree uint32_t *depth = new_unset(graph->block_count);
    g_autofree uint32_t *far = g_new0(uint32_t, graph->block_count);
    uint32_t *parent = g_new0(uint32_t, graph->block_count);

    depth[0] = 0;
    for (uint32_t i = 1; i < graph->block_count; i++) {
        uint32_t block = order[i], met = NONE;

        for (uint32_t item = ends.first[block]; item != NONE; item = ends.next[item]) {
            uint32_t source = ends.node_of[item ^ 1];

            if (depth[source] == NONE)
                continue;
            for (met = met == NONE ? source : met; met != source;) {
                uint32_t *deeper = depth[met] > depth[source] ? &met : &source;

                if (depth[met] != depth[source]) {
                    bool may_leap = depth[far[*deeper]] >= MIN(depth[met], depth[source]);

                    *deeper = may_leap ? far[*deeper] : parent[*deeper];
                } else {
                    const uint32_t *step = far[met] != far[source] ? far : parent;

                    met = step[met];
                    source = step[source];
                }
            }
        }
        parent[block] = met == NONE ? block : met;
        if (met == NONE)
            continue;
        depth[block] = depth[met] + 1;
        bool leaps_are_equal =
            depth[met] - depth[far[met]] == depth[far[met]] - depth[far[far[met]]];
        far[block] = leaps_are_equal ? far[far[met]] : met;
    }
    return parent;
}

static bool *find_doomed(const PfxGraph *graph, const uint32_t *order) {
    g_auto(Ends) ends = list_ends(graph->edges, graph->block_count, SOURCES);
    bool *is_doomed = g_new0(bool, graph->block_count);

    for (uint32_t i = graph->block_count; i-- > 0;) {
        uint32_t block = order[i];
        bool doomed =
            ends.first[block] != NONE || graph->blocks[block].operations[PFX_OP_UNREACHABLE];

        for (uint32_t item = ends.first[block]; item != NONE; item = ends.next[item])
            doomed &= is_doomed[ends.node_of[item ^ 1]];
        is_doomed[block] = doomed || graph->blocks[block].hints >> PFX_HINT_CATCHES & 1;
    }
    return is_doomed;
}

/* Blocks that a random flow passes equally often do so in every flow. The flow is random on the
 * edges outside a spanning tree, and the tree's edges take what is left, modulo 2^64. */
static uint64_t *random_flow(const PfxGraph *graph, const bool *is_doomed) {
    uint32_t sink = graph->block_count, kept = 0;
    g_autoptr(GArray) edges = pfx_graph_edges_with_sink(graph);
    g_autofree uint32_t *post_order = g_new(uint32_t, sink + 1), *came_by = new_unset(sink + 1);
    g_autofree uint64_t *surplus = g_new0(uint64_t, sink + 1);
    uint64_t *inflow = g_new0(uint64_t, sink + 1);

    g_array_append_vals(edges, &(PfxEdge){ sink, 0 }, 1);
    PfxEdge *all = (PfxEdge *)edges->data;
    for (guint i = 0; i < edges->len; i++)
        if (!(all[i].from < sink && is_doomed[all[i].from]) &&
            !(all[i].to < sink && is_doomed[all[i].to]))
            all[kept++] = all[i];
    g_array_set_size(edges, kept);
    for (guint i = 0; i < kept; i++) {
        uint64_t flow = pfx_mix(pfx_mix(1, i), i);

        inflow[all[i].to] += flow;
        surplus[all[i].to] += flow;
        surplus[all[i].from] -= flow;
    }
    g_auto(Ends) ends = list_ends(edges, sink + 1, SOURCES | TARGETS);
    uint32_t found = search(&ends, 0, post_order, came_by);
    for (uint32_t i = 0; i + 1 < found; i++) {
        uint32_t node = post_order[i], item = came_by[node], parent = ends.node_of[item ^ 1];

        if (item % 2)
            inflow[node] -= surplus[node];
        else
            inflow[parent] += surplus[node];
        surplus[parent] += surplus[node];
    }
    return inflow;
}

static uint32_t *find_leaders(const PfxGraph *graph, const PfxStructure *structure) {
    g_autofree uint64_t *flow = random_flow(graph, structure->is_doomed);
    g_autoptr(GHashTable) first_with = g_hash_table_new(g_int64_hash, g_int64_equal);
    uint32_t *leader = g_new(uint32_t, graph->block_count);

    for (uint32_t i = 0; i < graph->block_count; i++) {
        uint32_t block = structure->order[i];
        const uint64_t *first = g_hash_table_lookup(first_with, &flow[block]);

        leader[block] = first ? first - flow : block;
        if (!first && flow[block])
            g_hash_table_add(first_with, &flow[block]);
    }
    return leader;
}

PfxStructure *pfx_structure_of(const PfxGraph *graph) {
    PfxStructure *structure = g_new(PfxStructure, 1);

    structure->order = reverse_post_order(graph);
    structure->dominator = dominators(graph, structure->order);
    structure->is_doomed = find_doomed(graph, structure->order);
    structure->leader = find_leaders(graph, structure);
    return structure;
}

void pfx_structure_free(PfxStructure *structure) {
    g_free(structure->order);
    g_free(structure->dominator);
    g_free(structure->leader);
    g_free(structure->is_doomed);
    g_free(structure);
}
