/* Turns a perf.data file into evidence: first about the binary, then about each other file. */
#include "binary/binary.h"
#include "profile/perf_data.h"
#include "worker/jobs.h"

enum { MAX_OTHER_FILES = 100 };

typedef struct {
    const char *binary_name;
    char *build_id;
    Pfx__Result *result;
    GHashTable *evidence_of_file;
    GHashTable *place_of_offset; /* 1 + its index in the binary's evidence. */
    char *other_build;           /* The id of a file that has only the binary's name. */
} Import;

static Pfx__Evidence *evidence_named(Pfx__Result *result, const char *name) {
    for (size_t i = 1; i < result->n_imported; i++)
        if (g_str_equal(result->imported[i]->name, name) || i == MAX_OTHER_FILES)
            return result->imported[i];
    Pfx__Evidence *evidence = pfx_message_new(&pfx__evidence__descriptor);

    evidence->name = g_strdup(result->n_imported == MAX_OTHER_FILES ? "[others]" : name);
    PFX_APPEND(result, imported, evidence);
    return evidence;
}

/* An old perf pads a short build id with zeros. */
static Pfx__Evidence *evidence_for(Import *import, const PfxPerfFile *file) {
    g_autofree char *name = g_path_get_basename(file ? file->path : "[unmapped]");
    bool has_name = g_str_equal(name, import->binary_name);

    if (!file || !*file->build_id)
        return has_name ? import->result->imported[0] : evidence_named(import->result, name);
    if (*import->build_id && g_str_has_prefix(file->build_id, import->build_id))
        return import->result->imported[0];
    if (has_name && !import->other_build)
        import->other_build = g_strdup(file->build_id);
    return evidence_named(import->result, name);
}

static void add_sample(const PfxPerfSample *sample, void *data) {
    Import *import = data;
    Pfx__Evidence *evidence = g_hash_table_lookup(import->evidence_of_file, sample->file);

    if (!evidence)
        g_hash_table_insert(import->evidence_of_file, (void *)sample->file,
                            evidence = evidence_for(import, sample->file));
    bool is_binary = evidence == import->result->imported[0];
    void *offset = GSIZE_TO_POINTER(is_binary ? sample->offset % PFX_MOVED_TEXT : 0);
    size_t place = is_binary
                       ? GPOINTER_TO_SIZE(g_hash_table_lookup(import->place_of_offset, offset))
                       : evidence->n_offsets;

    if (place == 0) {
        PFX_APPEND(evidence, offsets, GPOINTER_TO_SIZE(offset));
        PFX_APPEND(evidence, cpu_ns, 0);
        place = evidence->n_offsets;
        if (is_binary)
            g_hash_table_insert(import->place_of_offset, offset, GSIZE_TO_POINTER(place));
    }
    evidence->cpu_ns[place - 1] += (uint64_t)CLAMP(sample->cpu_ns, 1, 1e10);
    evidence->samples++;
}

bool pfx_job_import(const Pfx__Recording *request, const int *files, Pfx__Result *result,
                    GError **error) {
    g_autoptr(PfxBinary) binary = pfx_binary_open(files[1], error);

    if (!binary) {
        g_prefix_error(error, "cannot use %s: ", request->binary_name);
        return false;
    }
    g_autoptr(GMappedFile) recording = g_mapped_file_new_from_fd(files[0], FALSE, error);
    g_autoptr(GHashTable) evidence_of_file = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) place_of_offset = g_hash_table_new(NULL, NULL);
    g_autofree char *build_id = pfx_binary_build_id(binary);
    Import import = { request->binary_name, build_id,        result,
                      evidence_of_file,     place_of_offset, NULL };

    evidence_named(result, request->binary_name);
    const char *bytes = recording ? g_mapped_file_get_contents(recording) : NULL;
    bool ok = recording && pfx_perf_data_read((const uint8_t *)(bytes ? bytes : ""),
                                              g_mapped_file_get_length(recording), add_sample,
                                              &import, &result->lost, error);
    g_autofree char *other_build = import.other_build;
    if (!ok) {
        g_prefix_error(error, "cannot use the recording: ");
        return false;
    }
    if (result->imported[0]->samples > 0)
        return true;
    return other_build ? pfx_fail(error, "perf sampled another build of %s, with build id %s",
                                  request->binary_name, other_build)
                       : pfx_fail(error, "no sample fell in a file named %s or with its build id",
                                  request->binary_name);
}
