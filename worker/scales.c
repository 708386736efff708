#include "worker/scales.h"

#include <math.h>

enum { ROUNDS = 40 };

/* Variances of logarithms: at best, and in addition with a single sample. They were chosen on the
 * corpus's validation programs. */
static const double SCALE_VARIANCE = 0.5, SCALE_SPARSITY = 1;
static const double BLOCK_VARIANCE = 0.15, BLOCK_SPARSITY = 1;
static const double OUTLIER = 2;

typedef struct {
    PfxFunction *function;
    double mass, total;
    double shift; /* The logarithm of the factor that it gets. */
    double pull, stiffness;
    double calls, calls_variance; /* Into it, in this round. The second is weighted by calls. */
    double excess, trust;         /* Of the calls over its entries. */
} Node;

typedef struct {
    Node *caller, *callee;
    double count, variance;
} Call;

static double block_variance(const Node *node, uint32_t block) {
    double support = node->mass * node->function->counts[block] / node->total;

    return BLOCK_VARIANCE + BLOCK_SPARSITY / (support + 0.1);
}

static GArray *list_calls(Node *nodes, size_t count) {
    g_autoptr(GHashTable) node_of = g_hash_table_new(NULL, NULL);
    GArray *calls = g_array_new(FALSE, FALSE, sizeof(Call));

    for (size_t i = 0; i < count; i++)
        if (nodes[i].function->counts[0] > 0)
            g_hash_table_insert(node_of, nodes[i].function, &nodes[i]);
    for (Node *caller = nodes; caller < nodes + count; caller++)
        for (guint i = 0; i < caller->function->calls->len; i++) {
            PfxCall site = g_array_index(caller->function->calls, PfxCall, i);
            Call call = { caller, g_hash_table_lookup(node_of, site.callee->function),
                          caller->function->counts[site.block],
                          block_variance(caller, site.block) };

            if (call.callee && call.count > 0)
                g_array_append_val(calls, call);
        }
    return calls;
}

static void compare_with_calls(Node *node) {
    node->stiffness = 1 / (SCALE_VARIANCE + SCALE_SPARSITY / node->mass);
    node->pull = -node->shift * node->stiffness;
    node->trust = 0;
    if (node->calls == 0)
        return;
    node->excess = log(node->calls / node->function->counts[0]) - node->shift;
    if (node->excess < 0 && node->function->graph->is_address_taken)
        return;
    /* A wide gap more likely means unseen callers or a misjudged branch than a wrong scale. */
    node->trust = 1 / (node->calls_variance / node->calls + block_variance(node, 0) +
                       pow(node->excess / OUTLIER, 2));
    node->pull += node->trust * node->excess;
    node->stiffness += node->trust;
}

/* One damped step of reweighted least squares. */
static void relax(Node *nodes, size_t count, const GArray *calls) {
    const Call *first = (const Call *)calls->data, *end = first + calls->len;

    for (const Call *call = first; call < end; call++) {
        double times = call->count * exp(call->caller->shift);

        call->callee->calls += times;
        call->callee->calls_variance += times * call->variance;
    }
    for (size_t i = 0; i < count; i++)
        compare_with_calls(&nodes[i]);
    for (const Call *call = first; call < end; call++) {
        const Node *callee = call->callee;
        double weight = callee->trust * call->count * exp(call->caller->shift) / callee->calls;

        call->caller->pull -= weight * callee->excess;
        call->caller->stiffness += weight;
    }
    for (size_t i = 0; i < count; i++) {
        nodes[i].shift += nodes[i].pull / nodes[i].stiffness / 2;
        nodes[i].calls = nodes[i].calls_variance = 0;
    }
}

void pfx_reconcile_scales(const GPtrArray *functions) {
    g_autofree Node *nodes = g_new0(Node, functions->len + 1);

    for (guint i = 0; i < functions->len; i++) {
        PfxFunction *function = functions->pdata[i];

        nodes[i] = (Node){ function, .mass = pfx_sample_mass(function->graph, function->samples),
                           .total = pfx_total(function->graph, function->counts) };
    }
    g_autoptr(GArray) calls = list_calls(nodes, functions->len);
    for (int round = 0; round < ROUNDS && calls->len > 0; round++)
        relax(nodes, functions->len, calls);
    for (guint i = 0; i < functions->len; i++)
        for (uint32_t block = 0; block < nodes[i].function->graph->block_count; block++)
            nodes[i].function->counts[block] *= exp(nodes[i].shift);
}
