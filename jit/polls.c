#include "jit/polls.h"

#include "jit/liveness.h"
#include "jit/loops.h"

enum { FEW_TRIPS = 128 }; /* A loop that provably ends by then needs no way out. */

/* An outermost loop that usually goes round this often is polled whatever that costs. */
static const double LONG_LOOP_TRIPS = 64;

/* The other polls, rarest first, may add up to this share of the executed IR instructions. */
static const double POLL_BUDGET = 0.002;

/* Even rare polls upset the register allocation of a large function. It has none if its calls are
 * short. Both are in IR instructions. */
enum { LARGE_FUNCTION = 1000, SHORT_CALL = 1000000 };

/* So many ways into one block make it an interpreter's dispatch. A poll there would slow every
 * operation, so each way in is weighed by itself. */
enum { DISPATCH_EDGES = 8 };

typedef struct {
    LLVMBasicBlockRef block;
    unsigned next_successor;
} Visit;

typedef struct {
    PfxLoops *loops;
    double calls;
    GArray *polls;
    guint first_poll;
} Survey;

bool pfx_can_split_edges_from(LLVMBasicBlockRef block) {
    LLVMValueRef end = LLVMGetBasicBlockTerminator(block);

    return !LLVMIsAIndirectBrInst(end) && !LLVMIsACallBrInst(end);
}

bool pfx_is_landing_pad(LLVMBasicBlockRef block) {
    LLVMValueRef first = LLVMGetFirstInstruction(block);

    while (LLVMIsAPHINode(first))
        first = LLVMGetNextInstruction(first);
    return LLVMIsALandingPadInst(first);
}

static bool can_poll(LLVMBasicBlockRef from, LLVMBasicBlockRef header) {
    return pfx_can_split_edges_from(from) && !pfx_is_landing_pad(header);
}

static void add_poll(const Survey *survey, LLVMBasicBlockRef from, LLVMBasicBlockRef header,
                     bool is_essential) {
    PfxPoll poll = { from, header,
                     survey->calls * pfx_llvm_edge_frequency(survey->loops, from, header),
                     is_essential, false };

    for (guint i = survey->first_poll; i < survey->polls->len; i++)
        if (g_array_index(survey->polls, PfxPoll, i).from == from &&
            g_array_index(survey->polls, PfxPoll, i).header == header)
            return;
    if (can_poll(from, header))
        g_array_append_val(survey->polls, poll);
}

static void poll_loop(const Survey *survey, LLVMBasicBlockRef header, const GPtrArray *latches) {
    unsigned max_trips = pfx_llvm_max_trips(survey->loops, header);
    double passes = pfx_llvm_block_frequency(survey->loops, header), entries = passes;

    for (guint i = 0; i < latches->len; i++)
        entries -= pfx_llvm_edge_frequency(survey->loops, latches->pdata[i], header);
    bool is_essential = pfx_llvm_loop_depth(survey->loops, header) <= 1 &&
                        passes >= LONG_LOOP_TRIPS * entries && latches->len < DISPATCH_EDGES;

    for (guint i = 0; i < latches->len; i++) {
        LLVMBasicBlockRef latch = latches->pdata[i];
        g_autoptr(GPtrArray) sources = pfx_predecessors(latch);

        if (max_trips > 0 && max_trips <= FEW_TRIPS)
            continue;
        if (can_poll(latch, header) && (sources->len < DISPATCH_EDGES || latch == header)) {
            add_poll(survey, latch, header, is_essential);
            continue;
        }
        for (guint j = 0; j < sources->len; j++)
            add_poll(survey, sources->pdata[j], latch,
                     is_essential && sources->len < DISPATCH_EDGES);
    }
}

/* Every cycle, reducible or not, has an edge to a block that a depth-first search is still in.
 * Appends the blocks to @finished as the search leaves them. */
static GHashTable *find_latches(LLVMValueRef function, GPtrArray *finished) {
    GHashTable *latches_of =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) on_path = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) path = g_array_new(FALSE, FALSE, sizeof(Visit));

    g_array_append_vals(path, &(Visit){ LLVMGetEntryBasicBlock(function), 0 }, 1);
    while (path->len > 0) {
        Visit *visit = &g_array_index(path, Visit, path->len - 1);
        LLVMValueRef end = LLVMGetBasicBlockTerminator(visit->block);

        if (visit->next_successor == LLVMGetNumSuccessors(end)) {
            g_hash_table_remove(on_path, visit->block);
            g_ptr_array_add(finished, visit->block);
            g_array_set_size(path, path->len - 1);
            continue;
        }
        LLVMBasicBlockRef next = LLVMGetSuccessor(end, visit->next_successor++);
        if (g_hash_table_add(seen, next)) {
            g_hash_table_add(on_path, next);
            g_array_append_vals(path, &(Visit){ next, 0 }, 1);
        } else if (g_hash_table_contains(on_path, next)) {
            if (!g_hash_table_contains(latches_of, next))
                g_hash_table_insert(latches_of, next, g_ptr_array_new());
            GPtrArray *latches = g_hash_table_lookup(latches_of, next);
            if (!g_ptr_array_find(latches, visit->block, NULL))
                g_ptr_array_add(latches, visit->block);
        }
    }
    return latches_of;
}

/* Returns the number of instructions that @function executed. */
static double survey_function(LLVMValueRef function, GArray *polls) {
    Survey survey = { pfx_llvm_loops_new(function), (double)pfx_llvm_entry_count(function), polls,
                      polls->len };
    g_autoptr(GPtrArray) finished = g_ptr_array_new();
    g_autoptr(GHashTable) latches_of = find_latches(function, finished);
    double executed = 0;
    size_t size = 0;

    for (guint i = finished->len; i-- > 0;) {
        LLVMBasicBlockRef block = finished->pdata[i];
        double count = survey.calls * pfx_llvm_block_frequency(survey.loops, block);

        PFX_EACH_INSTRUCTION(at, block) {
            executed += LLVMIsAPHINode(at) ? 0 : count;
            size++;
        }
        if (g_hash_table_contains(latches_of, block))
            poll_loop(&survey, block, g_hash_table_lookup(latches_of, block));
    }
    if (size > LARGE_FUNCTION && executed < SHORT_CALL * survey.calls)
        g_array_set_size(polls, survey.first_poll);
    pfx_llvm_loops_free(survey.loops);
    return executed;
}

static int compare_counts(const void *left, const void *right) {
    const PfxPoll *a = *(PfxPoll *const *)left, *b = *(PfxPoll *const *)right;

    return (a->count > b->count) - (a->count < b->count);
}

GArray *pfx_choose_polls(LLVMModuleRef module) {
    g_autoptr(GArray) candidates = g_array_new(FALSE, FALSE, sizeof(PfxPoll));
    g_autoptr(GPtrArray) rarest_first = g_ptr_array_new();
    GArray *chosen = g_array_new(FALSE, FALSE, sizeof(PfxPoll));
    double budget = 0;

    PFX_EACH_FUNCTION(function, module)
        if (!LLVMIsDeclaration(function))
            budget += POLL_BUDGET * survey_function(function, candidates);
    for (guint i = 0; i < candidates->len; i++)
        g_ptr_array_add(rarest_first, &g_array_index(candidates, PfxPoll, i));
    g_ptr_array_sort(rarest_first, compare_counts);
    for (guint i = 0; i < rarest_first->len; i++) {
        PfxPoll *poll = rarest_first->pdata[i];

        budget -= poll->is_essential ? 0 : poll->count;
        poll->is_chosen = poll->is_essential || budget >= 0;
    }
    for (guint i = 0; i < candidates->len; i++)
        if (g_array_index(candidates, PfxPoll, i).is_chosen)
            g_array_append_val(chosen, g_array_index(candidates, PfxPoll, i));
    return chosen;
}
