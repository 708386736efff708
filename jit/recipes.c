#include "jit/recipes.h"

#include "jit/graphs.h"
#include "jit/loops.h"

#define VECTOR_WIDTH "prefer-vector-width"

typedef enum { LOOPS, BRANCHES, CALLS, KINDS } Kind;

/* Shares of the executed IR instructions. The test that ends a loop is not a branch here. */
static const double MANY_CALLS = 0.04, MANY_BRANCHES = 0.06;

static const struct {
    const char *name;
    const char *passes;       /* Those of -O3 that suit it. */
    const char *vector_width; /* Wide vectors cost a vzeroupper before each call and return. */
    unsigned alignment;
} recipes[KINDS] = {
    [LOOPS] = { "loops and arithmetic", "loop-mssa(licm,simple-loop-unswitch<nontrivial>)", NULL,
                64 },
    /* Merging biased branches and unrolling less both measured slower than the common passes. */
    [BRANCHES] = { "branches", NULL, NULL, 0 },
    [CALLS] = { "calls", "callsite-splitting", "128", 0 },
};

/* With a profile applied, the graph's frequencies are the counts relative to the entry's. */
static Kind classify(const PfxGraph *graph) {
    g_autofree uint32_t *successors = g_new0(uint32_t, graph->block_count);
    double all = 0, calls = 0, branches = 0;

    for (guint i = 0; i < graph->edges->len; i++)
        successors[g_array_index(graph->edges, PfxEdge, i).from]++;
    for (uint32_t i = 0; i < graph->block_count; i++) {
        const PfxBlock *block = &graph->blocks[i];
        double frequency = block->static_frequency;

        all += frequency * block->operations[PFX_OP_ANY];
        calls +=
            frequency * (block->operations[PFX_OP_CALL] + block->operations[PFX_OP_INDIRECT_CALL]);
        branches += frequency * ((successors[i] > 1) - block->is_loop_header);
    }
    if (calls >= MANY_CALLS * all)
        return CALLS;
    return branches >= MANY_BRANCHES * all ? BRANCHES : LOOPS;
}

bool pfx_apply_recipes(LLVMModuleRef module, LLVMTargetMachineRef machine, Pfx__Object *object,
                       GError **error) {
    g_autoptr(GPtrArray) members = g_ptr_array_new_with_free_func((void *)g_ptr_array_unref);

    for (Kind kind = 0; kind < KINDS; kind++)
        g_ptr_array_add(members, g_ptr_array_new());
    PFX_EACH_FUNCTION(function, module) {
        if (LLVMIsDeclaration(function) || pfx_llvm_entry_count(function) == 0)
            continue;
        g_autoptr(PfxGraph) graph = pfx_graph_of(function);
        Kind kind = classify(graph);

        g_ptr_array_add(members->pdata[kind], function);
        LLVMSetAlignment(function, MAX(LLVMGetAlignment(function), recipes[kind].alignment));
        if (recipes[kind].vector_width && !pfx_ir_has_attribute(function, VECTOR_WIDTH))
            LLVMAddTargetDependentFunctionAttr(function, VECTOR_WIDTH, recipes[kind].vector_width);
    }
    for (Kind kind = 0; kind < KINDS; kind++) {
        const GPtrArray *functions = members->pdata[kind];

        if (functions->len == 0)
            continue;
        if (recipes[kind].passes &&
            !pfx_llvm_succeeded(pfx_llvm_run_on_functions((LLVMValueRef *)functions->pdata,
                                                          functions->len, recipes[kind].passes,
                                                          machine),
                                error))
            return false;
        PFX_APPEND(object, recipes,
                   g_strdup_printf("%s: %u function%s", recipes[kind].name, functions->len,
                                   functions->len == 1 ? "" : "s"));
    }
    return true;
}
