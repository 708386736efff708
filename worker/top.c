/* Lists functions by their own CPU time. A function's clones, its cold pieces and the code that
 * was generated from it all count as that function. */
#include "binary/names.h"
#include "common/paths.h"
#include "worker/jobs.h"
#include "worker/subject.h"

static const double NOTED_SHARE = 0.01;

typedef struct {
    const Pfx__Evidence *evidence;
    PfxBinary *binary; /* NULL if it cannot be read. */
    char *build_id;
    uint64_t unknown_ns;
    /* Each is made when first needed. */
    GHashTable *symbols_by_stem;
    PfxCatalog *catalog;
} Source;

typedef struct {
    uint64_t cpu_ns;
    char *name;
    const char *file;
    const Source *source;
} Row;

void pfx_result_set_json(Pfx__Result *result, json_t *json) {
    result->reply = pfx_message_new(&pfx__reply__descriptor);
    result->reply->json = json_dumps(json, JSON_REAL_PRECISION(9));
    json_decref(json);
}

static void clear_source(void *data) {
    Source *source = data;

    g_clear_pointer(&source->symbols_by_stem, g_hash_table_unref);
    g_clear_pointer(&source->catalog, pfx_catalog_free);
    pfx_binary_free(source->binary);
    g_free(source->build_id);
}

static void free_row(void *data) {
    Row *row = data;

    g_free(row->name);
    g_free(row);
}

static int compare_rows(const void *left, const void *right) {
    const Row *a = left, *b = right;

    return a->cpu_ns != b->cpu_ns ? pfx_compare_u64(b, a) : strcmp(a->name, b->name);
}

static bool is_derived(const PfxElfSymbol *symbol) {
    return symbol->name[pfx_stem_length(symbol->name)] != '\0';
}

static const GPtrArray *namesakes_of(Source *source, const char *name) {
    g_autofree char *wanted = g_strndup(name, pfx_stem_length(name));

    if (!source->symbols_by_stem) {
        const GArray *functions = pfx_binary_functions(source->binary);

        source->symbols_by_stem = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                                        (GDestroyNotify)g_ptr_array_unref);
        for (guint i = 0; i < functions->len; i++) {
            PfxElfSymbol *symbol = &g_array_index(functions, PfxElfSymbol, i);
            g_autofree char *stem = g_strndup(symbol->name, pfx_stem_length(symbol->name));
            GPtrArray *namesakes = g_hash_table_lookup(source->symbols_by_stem, stem);

            if (!namesakes)
                g_hash_table_insert(source->symbols_by_stem, g_steal_pointer(&stem),
                                    namesakes = g_ptr_array_new());
            g_ptr_array_add(namesakes, symbol);
        }
    }
    return g_hash_table_lookup(source->symbols_by_stem, wanted);
}

/* A piece of a function is always a local symbol, even if the function is not. */
static const PfxElfSymbol *parent_of(Source *source, const PfxElfSymbol *symbol) {
    const GPtrArray *namesakes = is_derived(symbol) ? namesakes_of(source, symbol->name) : NULL;
    const PfxElfSymbol *parent = symbol;

    for (guint i = 0; namesakes && i < namesakes->len; i++) {
        const PfxElfSymbol *other = namesakes->pdata[i];

        if (!is_derived(other) && other->unit == symbol->unit)
            return other;
        if (!is_derived(other) && other->unit == 0)
            parent = other;
    }
    return parent;
}

/* Only the IR can say which of several static functions a generated one stands for. */
static const PfxElfSymbol *original_of(Source *source, const PfxElfSymbol *generated) {
    const GPtrArray *namesakes = source->binary ? namesakes_of(source, generated->name) : NULL;

    if (!namesakes)
        return NULL;
    const PfxElfSymbol *original = namesakes->pdata[0];
    for (guint i = 1; i < namesakes->len; i++) {
        const PfxElfSymbol *other = namesakes->pdata[i];

        if (other->unit == original->unit ||
            !(source->catalog || (source->catalog = pfx_catalog_read(source->binary, NULL, NULL))))
            continue;
        const PfxSymbol *symbol =
            g_hash_table_lookup(source->catalog->symbol_by_name, generated->name);
        if (symbol &&
            symbol->slots[PFX_SLOT_CALL] == pfx_binary_address(source->binary, other->offset))
            original = other;
    }
    return parent_of(source, original);
}

static Row *row_of(GHashTable *rows, Source *source, const PfxElfSymbol *symbol,
                   bool is_generated) {
    const PfxElfSymbol *own = !symbol        ? NULL
                              : is_generated ? original_of(source, symbol)
                                             : parent_of(source, symbol);
    g_autofree char *name = symbol ? pfx_demangle(symbol->name) : g_strdup("[unknown]");
    g_autofree char *key = g_strdup_printf("%p %u %s", (void *)source, own ? own->unit : 0, name);
    Row *row = g_hash_table_lookup(rows, key);

    if (!row) {
        row = g_new(Row, 1);
        *row = (Row){ 0, g_steal_pointer(&name), own && own->file ? own->file : "", source };
        g_hash_table_insert(rows, g_steal_pointer(&key), row);
    }
    return row;
}

static void add_rows(GHashTable *rows, Source *sampled, Source *origin) {
    const Pfx__Evidence *evidence = sampled->evidence;
    const PfxElfSymbol *previous = NULL;
    Row *row = NULL;

    for (size_t i = 0; i < evidence->n_offsets; i++) {
        const PfxElfSymbol *symbol =
            sampled->binary ? pfx_binary_function_at(sampled->binary, evidence->offsets[i]) : NULL;

        if (!row || symbol != previous)
            row = row_of(rows, origin, symbol, origin != sampled);
        previous = symbol;
        row->cpu_ns += evidence->cpu_ns[i];
        sampled->unknown_ns += symbol ? 0 : evidence->cpu_ns[i];
    }
}

static char *what_is_missing(const Source *source) {
    const char *id = source->build_id, *name = source->evidence->name;
    const char *link = pfx_binary_debug_link(source->binary);
    g_autofree char *place =
        *link ? g_strconcat(link, " beside it", NULL) : pfx_debug_file_by_build_id(id);

    return g_strdup_printf("%s has no symbol table; keep it unstripped%s%s", name,
                           place ? ", or install its debug file as " : "", place ? place : "");
}

bool pfx_job_top(const Pfx__Job *job, const int *files, Pfx__Result *result, GError **error) {
    g_autoptr(GArray) sources = g_array_new(FALSE, TRUE, sizeof(Source));
    g_autoptr(GHashTable) rows = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_row);
    Source *all = (Source *)g_array_set_size(sources, job->n_evidence)->data;
    json_t *functions = json_array(), *notes = json_array();
    double total = 0, swapped = 0, swappable = 0;

    g_array_set_clear_func(sources, clear_source);
    for (size_t i = 0; i < job->n_evidence; i++) {
        const Pfx__Evidence *evidence = all[i].evidence = job->evidence[i];
        PfxBinary *binary = all[i].binary = pfx_evidence_open(job, files, i, NULL);
        double cpu_ns = 0;

        all[i].build_id = binary ? pfx_binary_build_id(binary) : g_strdup("");
        add_rows(rows, &all[i], evidence->origin ? &all[evidence->origin - 1] : &all[i]);
        for (size_t j = 0; j < evidence->n_cpu_ns; j++)
            cpu_ns += (double)evidence->cpu_ns[j];
        total += cpu_ns;
        swapped += evidence->origin ? cpu_ns : 0;
        swappable += evidence->origin || (binary && pfx_has_records(binary)) ? cpu_ns : 0;
    }
    g_autoptr(GList) ranking = g_list_sort(g_hash_table_get_values(rows), compare_rows);
    for (const GList *at = ranking; at; at = at->next) {
        const Row *row = at->data;

        json_array_append_new(
            functions, json_pack("{s:o,s:o,s:o,s:s,s:f,s:f}", "name", pfx_json_text(row->name),
                                 "file", pfx_json_text(row->file), "binary",
                                 pfx_json_text(row->source->evidence->name), "build_id",
                                 row->source->build_id, "share", (double)row->cpu_ns / total,
                                 "cpu_seconds", (double)row->cpu_ns / PFX_NS_PER_S));
    }
    for (size_t i = 0; i < job->n_evidence; i++)
        if (all[i].binary && (double)all[i].unknown_ns > NOTED_SHARE * total &&
            pfx_binary_is_stripped(all[i].binary)) {
            g_autofree char *note = what_is_missing(&all[i]);

            json_array_append_new(notes, pfx_json_text(note));
        }
    pfx_result_set_json(result, json_pack("{s:f,s:f,s:o,s:o}", "cpu_seconds", total / PFX_NS_PER_S,
                                          "swapped_share", swapped / MAX(swappable, 1), "functions",
                                          functions, "notes", notes));
    return true;
}
