/* The jobs that need only symbol tables. */
#include "worker/jobs.h"
#include "worker/subject.h"

#include <llvm-c/TargetMachine.h>

typedef struct {
    uint64_t cpu_ns;
    char *name;
    const char *binary;
} Row;

void pfx_result_set_json(Pfx__Result *result, json_t *json) {
    result->reply = pfx_message_new(&pfx__reply__descriptor);
    result->reply->json = json_dumps(json, JSON_REAL_PRECISION(9));
    json_decref(json);
}

bool pfx_job_inspect(int file, int debug_file, Pfx__Result *result, GError **error) {
    g_autoptr(PfxBinary) binary = pfx_binary_open(file, error);

    if (!binary)
        return false;
    Pfx__Inspection *inspection = result->inspection =
        pfx_message_new(&pfx__inspection__descriptor);
    g_autofree char *cpu = LLVMGetHostCPUName(), *features = LLVMGetHostCPUFeatures();
    g_autoptr(GError) lack = NULL;

    inspection->cpu = g_strjoin(" ", cpu, features, NULL);
    inspection->has_records = pfx_has_records(binary);
    inspection->debug_link = g_strdup(pfx_binary_debug_link(binary));
    inspection->build_id = pfx_binary_build_id(binary);
    if ((debug_file >= 0 && !pfx_binary_add_debug_file(binary, debug_file, &lack)) ||
        !pfx_check_profilable(binary, &lack)) {
        inspection->lack = g_strdup(lack->message);
        return true;
    }
    const GArray *functions = pfx_binary_functions(binary);
    for (guint i = 0; i < functions->len; i++) {
        const PfxElfSymbol *function = &g_array_index(functions, PfxElfSymbol, i);
        Pfx__Symbol *symbol = pfx_message_new(&pfx__symbol__descriptor);

        symbol->offset = function->offset;
        symbol->size = function->size;
        PFX_APPEND(result->inspection, symbols, symbol);
    }
    return true;
}

static void free_row(void *data) {
    Row *row = data;

    g_free(row->name);
    g_free(row);
}

static int compare_rows(const void *left, const void *right) {
    const Row *a = *(Row *const *)left, *b = *(Row *const *)right;

    return a->cpu_ns != b->cpu_ns ? pfx_compare_u64(b, a) : strcmp(a->name, b->name);
}

/* Generated code counts towards the function of the same name in the binary that it came from. */
static void add_rows(const Pfx__Job *job, const int *files, size_t index, GHashTable *row_by_name,
                     GPtrArray *rows) {
    const Pfx__Evidence *evidence = job->evidence[index];
    const char *binary_name = job->evidence[evidence->origin ? evidence->origin - 1 : index]->name;
    g_autoptr(PfxBinary) binary = pfx_evidence_open(job, files, index, NULL);
    const PfxElfSymbol *previous = NULL;
    Row *row = NULL;

    for (size_t i = 0; i < evidence->n_offsets; i++) {
        const PfxElfSymbol *symbol =
            binary ? pfx_binary_function_at(binary, evidence->offsets[i]) : NULL;

        if (!row || symbol != previous) {
            g_autofree char *name = symbol ? pfx_demangle(symbol->name) : g_strdup("[unknown]");
            g_autofree char *key = g_strconcat(binary_name, "/", name, NULL);

            if (!(row = g_hash_table_lookup(row_by_name, key))) {
                row = g_new(Row, 1);
                *row = (Row){ 0, g_steal_pointer(&name), binary_name };
                g_hash_table_insert(row_by_name, g_steal_pointer(&key), row);
                g_ptr_array_add(rows, row);
            }
        }
        previous = symbol;
        row->cpu_ns += evidence->cpu_ns[i];
    }
}

static double sampled_ns(const Pfx__Evidence *evidence) {
    double total = 0;

    for (size_t i = 0; i < evidence->n_cpu_ns; i++)
        total += (double)evidence->cpu_ns[i];
    return total;
}

/* Of the time in binaries that were built with the plugin, the part in generated code. */
static double swapped_share(const Pfx__Job *job, const int *files) {
    double swapped = 0, original = 0;

    for (size_t i = 0; i < job->n_evidence; i++) {
        g_autoptr(PfxBinary) binary =
            job->evidence[i]->origin ? NULL : pfx_binary_open(files[i], NULL);

        if (job->evidence[i]->origin)
            swapped += sampled_ns(job->evidence[i]);
        else if (binary && pfx_has_records(binary))
            original += sampled_ns(job->evidence[i]);
    }
    return swapped / MAX(swapped + original, 1);
}

bool pfx_job_top(const Pfx__Job *job, const int *files, Pfx__Result *result, GError **error) {
    g_autoptr(GHashTable) row_by_name =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(free_row);
    json_t *functions = json_array();
    uint64_t total = 0;

    for (size_t i = 0; i < job->n_evidence; i++)
        add_rows(job, files, i, row_by_name, rows);
    g_ptr_array_sort(rows, compare_rows);
    for (guint i = 0; i < rows->len; i++)
        total += ((Row *)rows->pdata[i])->cpu_ns;
    for (guint i = 0; i < rows->len; i++) {
        const Row *row = rows->pdata[i];

        json_array_append_new(functions,
                              json_pack("{s:o,s:o,s:f,s:f}", "name", pfx_json_text(row->name),
                                        "binary", pfx_json_text(row->binary), "share",
                                        (double)row->cpu_ns / (double)total, "cpu_seconds",
                                        (double)row->cpu_ns / PFX_NS_PER_S));
    }
    pfx_result_set_json(result, json_pack("{s:f,s:f,s:o}", "cpu_seconds",
                                          (double)total / PFX_NS_PER_S, "swapped_share",
                                          swapped_share(job, files), "functions", functions));
    return true;
}
