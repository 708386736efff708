/* What one function does with its time, line by line. */
#include "binary/names.h"
#include "jit/graphs.h"
#include "jit/loops.h"
#include "worker/jobs.h"
#include "worker/repair.h"

#include <llvm-c/DebugInfo.h>

static const double HOT_LOOP_SHARE = 0.01; /* Of the passes through the function's busiest block. */

typedef struct {
    double count, cpu_ns;
    bool was_sampled;
} Line;

typedef struct {
    const PfxFunction *function;
    double period_ns;
    LLVMBasicBlockRef *blocks;
    GArray *lines; /* From the function's first on. */
    unsigned first_line;
    LLVMMetadataRef file;
    json_t *branches, *loops, *calls;
} Report;

/* In the function's own source, so inlined code counts where it is called. 0 for none. */
static unsigned line_of(const Report *report, LLVMValueRef instruction) {
    LLVMMetadataRef at = LLVMInstructionGetDebugLoc(instruction);

    while (at && LLVMDILocationGetInlinedAt(at))
        at = LLVMDILocationGetInlinedAt(at);
    return at && LLVMDIScopeGetFile(LLVMDILocationGetScope(at)) == report->file
               ? LLVMDILocationGetLine(at)
               : 0;
}

static Line *line_for(const Report *report, LLVMValueRef instruction) {
    enum { MAX_LINES = 1 << 20 };
    unsigned index = line_of(report, instruction) - report->first_line;

    if (index >= MAX_LINES || LLVMIsAPHINode(instruction) ||
        pfx_marker_of(instruction) != PFX_NO_MARKER)
        return NULL;
    if (index >= report->lines->len)
        g_array_set_size(report->lines, index + 1);
    return &g_array_index(report->lines, Line, index);
}

static void add_lines(const Report *report, uint32_t block) {
    const PfxFunction *function = report->function;
    double samples = function->samples ? function->samples[block].samples : 0, instructions = 0;

    PFX_EACH_INSTRUCTION(at, report->blocks[block])
        instructions += line_for(report, at) != NULL;
    PFX_EACH_INSTRUCTION(at, report->blocks[block]) {
        Line *line = line_for(report, at);

        if (!line)
            continue;
        line->count = MAX(line->count, function->counts[block] + 1); /* 0 is for no code. */
        line->cpu_ns += samples * report->period_ns / instructions;
        line->was_sampled |= samples > 0;
    }
}

static bool has_one_use(LLVMBasicBlockRef block) {
    LLVMUseRef first = LLVMGetFirstUse(LLVMBasicBlockAsValue(block));

    return first && !LLVMGetNextUse(first);
}

/* How often @from went on to @to, or -1 if the counts of blocks do not say. */
static double edge_count(GHashTable *count_of, LLVMBasicBlockRef from, LLVMBasicBlockRef to) {
    LLVMValueRef end = LLVMGetBasicBlockTerminator(from);
    double rest = *(double *)g_hash_table_lookup(count_of, from);

    if (has_one_use(to))
        return *(double *)g_hash_table_lookup(count_of, to);
    for (unsigned i = 0; i < LLVMGetNumSuccessors(end); i++) {
        LLVMBasicBlockRef other = LLVMGetSuccessor(end, i);

        if (other != to && !has_one_use(other))
            return -1;
        rest -= other != to ? *(double *)g_hash_table_lookup(count_of, other) : 0;
    }
    return MAX(rest, 0);
}

static void add_branch(const Report *report, GHashTable *count_of, uint32_t block) {
    LLVMValueRef end = LLVMGetBasicBlockTerminator(report->blocks[block]);
    double count = report->function->counts[block];

    if (!LLVMIsABranchInst(end) || !LLVMIsConditional(end) || count <= 0)
        return;
    double one_way = edge_count(count_of, report->blocks[block], LLVMGetSuccessor(end, 0));
    if (one_way >= 0 && one_way <= count)
        json_array_append_new(report->branches,
                              json_pack("{s:i,s:f,s:f}", "line", line_of(report, end), "count",
                                        count, "bias", MAX(one_way, count - one_way) / count));
}

typedef struct {
    const PfxLoops *loops;
    LLVMBasicBlockRef header;
    GHashTable *length_of;
} Chains;

/* The most instructions of one pass that each need the one before, up to @value. */
static unsigned chain_to(const Chains *chains, LLVMValueRef value) {
    void *known;
    unsigned longest = 0;

    if (!LLVMIsAInstruction(value) || pfx_marker_of(value) != PFX_NO_MARKER ||
        !pfx_llvm_loop_contains(chains->loops, chains->header, LLVMGetInstructionParent(value)) ||
        (LLVMIsAPHINode(value) && LLVMGetInstructionParent(value) == chains->header))
        return 0;
    if (g_hash_table_lookup_extended(chains->length_of, value, NULL, &known))
        return GPOINTER_TO_UINT(known);
    g_hash_table_insert(chains->length_of, value, NULL); /* Cuts an inner loop short. */
    for (int i = 0; i < LLVMGetNumOperands(value); i++) {
        unsigned length = chain_to(chains, LLVMGetOperand(value, i));

        longest = MAX(longest, length);
    }
    longest += !LLVMIsAPHINode(value) && !LLVMIsATerminatorInst(value);
    g_hash_table_insert(chains->length_of, value, GUINT_TO_POINTER(longest));
    return longest;
}

static void add_loop(const Report *report, GHashTable *count_of, const PfxLoops *loops,
                     uint32_t header) {
    const PfxGraph *graph = report->function->graph;
    g_autoptr(GHashTable) length_of = g_hash_table_new(NULL, NULL);
    Chains chains = { loops, report->blocks[header], length_of };
    double passes = report->function->counts[header], entries = 0;
    unsigned longest = 0, first_line = UINT_MAX;

    for (guint i = 0; i < graph->edges->len && entries >= 0; i++) {
        PfxEdge edge = g_array_index(graph->edges, PfxEdge, i);

        if (edge.to != header ||
            pfx_llvm_loop_contains(loops, chains.header, report->blocks[edge.from]))
            continue;
        double count = edge_count(count_of, report->blocks[edge.from], chains.header);
        entries = count < 0 ? -1 : entries + count;
    }
    for (uint32_t i = 0; i < graph->block_count; i++) {
        if (report->function->counts[i] <= 0 ||
            !pfx_llvm_loop_contains(loops, chains.header, report->blocks[i]))
            continue;
        PFX_EACH_INSTRUCTION(at, report->blocks[i]) {
            unsigned length = chain_to(&chains, at);

            longest = MAX(longest, length);
            if (line_for(report, at))
                first_line = MIN(first_line, line_of(report, at));
        }
    }
    json_array_append_new(
        report->loops,
        json_pack("{s:i,s:f,s:o,s:i}", "line", first_line == UINT_MAX ? 0 : first_line, "count",
                  passes, "trips", entries > 0 ? json_real(passes / entries) : json_null(),
                  "longest_chain", longest));
}

static void add_calls(const Report *report, uint32_t block) {
    PFX_EACH_INSTRUCTION(at, report->blocks[block]) {
        LLVMValueRef callee = pfx_ir_is_call(at) ? LLVMGetCalledValue(at) : NULL;

        if (!callee || report->function->counts[block] <= 0 || pfx_ir_calls(at, "llvm.") ||
            LLVMIsAInlineAsm(callee))
            continue;
        g_autofree char *name =
            LLVMIsAGlobalValue(callee) ? pfx_demangle(pfx_ir_name(callee)) : g_strdup("(indirect)");
        json_array_append_new(report->calls, json_pack("{s:i,s:o,s:f}", "line", line_of(report, at),
                                                       "callee", pfx_json_text(name), "count",
                                                       report->function->counts[block]));
    }
}

static void study_blocks(const Report *report, LLVMValueRef body) {
    const PfxFunction *function = report->function;
    g_autoptr(GHashTable) count_of = g_hash_table_new(NULL, NULL);
    PfxLoops *loops = pfx_llvm_loops_new(body);
    double busiest = 0;

    for (uint32_t i = 0; i < function->graph->block_count; i++) {
        g_hash_table_insert(count_of, report->blocks[i], &function->counts[i]);
        busiest = MAX(busiest, function->counts[i]);
    }
    for (uint32_t i = 0; i < function->graph->block_count; i++) {
        add_lines(report, i);
        add_branch(report, count_of, i);
        add_calls(report, i);
        if (function->graph->blocks[i].is_loop_header &&
            function->counts[i] > HOT_LOOP_SHARE * busiest)
            add_loop(report, count_of, loops, i);
    }
    pfx_llvm_loops_free(loops);
}

static json_t *lines_as_json(const Report *report) {
    json_t *lines = json_array();

    for (guint i = 0; i < report->lines->len; i++) {
        const Line *line = &g_array_index(report->lines, Line, i);
        const char *origin = report->function->value_scale > 0 ? "counted"
                             : line->was_sampled               ? "sampled"
                                                               : "inferred";

        if (line->count > 0)
            json_array_append_new(lines,
                                  json_pack("{s:i,s:f,s:f,s:s}", "line", report->first_line + i,
                                            "count", line->count - 1, "cpu_seconds",
                                            line->cpu_ns / PFX_NS_PER_S, "origin", origin));
    }
    return lines;
}

static char *path_of(LLVMMetadataRef file) {
    unsigned length;
    const char *text = LLVMDIFileGetFilename(file, &length);
    g_autofree char *name = g_strndup(text ? text : "", length);

    text = LLVMDIFileGetDirectory(file, &length);
    g_autofree char *folder = g_strndup(text ? text : "", length);
    return g_build_filename(g_path_is_absolute(name) ? "" : folder, name, NULL);
}

static json_t *report_on(const PfxSubject *subject, const PfxFunction *function,
                         LLVMValueRef body) {
    LLVMMetadataRef subprogram = LLVMGetSubprogram(body);
    g_autofree LLVMBasicBlockRef *blocks = g_new(LLVMBasicBlockRef, function->graph->block_count);
    g_autoptr(GArray) lines = g_array_new(FALSE, TRUE, sizeof(Line));
    double cpu_seconds = pfx_subject_cpu_ns(subject) / PFX_NS_PER_S;
    Report report = { function,
                      subject->period_ns,
                      blocks,
                      lines,
                      MAX(LLVMDISubprogramGetLine(subprogram), 1),
                      LLVMDIScopeGetFile(subprogram),
                      json_array(),
                      json_array(),
                      json_array() };
    g_autofree char *name = pfx_demangle(function->symbol->name), *path = path_of(report.file);
    size_t length;
    const char *md5 = pfx_llvm_file_md5(report.file, &length);

    LLVMGetBasicBlocks(body, blocks);
    study_blocks(&report, body);
    return json_pack("{s:o,s:o,s:s%,s:i,s:b,s:f,s:f,s:o,s:o,s:o,s:o}", "name", pfx_json_text(name),
                     "file", pfx_json_text(path), "md5", md5, length, "line", report.first_line,
                     "counted", function->value_scale > 0, "calls", function->counts[0],
                     "calls_per_cpu_second", function->counts[0] / cpu_seconds, "lines",
                     lines_as_json(&report), "branches", report.branches, "loops", report.loops,
                     "callees", report.calls);
}

/* People leave out a C++ function's parameters. */
static bool is_named(const PfxFunction *function, const char *wanted) {
    g_autofree char *name = pfx_demangle(function->symbol->name);

    return g_str_equal(function->symbol->name, wanted) ||
           (g_str_has_prefix(name, wanted) && strchr("(", name[strlen(wanted)]));
}

static bool add_reports(PfxSubject *subject, const Pfx__Query *query, void *reports,
                        GError **error) {
    if (!pfx_repair(subject, PFX__REPAIR__REPAIR_GNN, error))
        return false;
    for (guint i = 0; i < subject->catalog->functions->len; i++) {
        const PfxFunction *function = subject->catalog->functions->pdata[i];

        if (!function->counts || !is_named(function, query->function))
            continue;
        g_autoptr(PfxSession) session = pfx_session_new();
        LLVMModuleRef ir = pfx_module_load(session, function->module, error);
        size_t count;

        if (!ir)
            return false;
        g_autofree LLVMValueRef *globals = pfx_ir_symbols(ir, &count);
        LLVMValueRef body = globals[(uint32_t)function->id];
        if (!pfx_session_check(session, !pfx_llvm_materialize(ir), "cannot read IR", error) ||
            !pfx_add_clang_counters(session, ir, error))
            return false;
        if (LLVMGetSubprogram(body))
            json_array_append_new(reports, report_on(subject, function, body));
    }
    return true;
}

bool pfx_job_explain(const Pfx__Job *job, const int *files, Pfx__Result *result, GError **error) {
    g_autoptr(json_t) reports = json_array();

    if (!pfx_each_subject(job, files, add_reports, reports, error))
        return false;
    if (json_array_size(reports) == 0)
        return pfx_fail(error,
                        "no function named '%s' was seen running in code built with the plugin",
                        job->query->function);
    pfx_result_set_json(result, json_pack("{s:O}", "functions", reports));
    return true;
}
