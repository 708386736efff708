/* Runs the worker's export on evidence that no daemon recorded, and prints the file.
 * usage: replay BINARY features|gnn|flow|none [WEIGHTS] <EVIDENCE
 * EVIDENCE is JSON: "period_ns", "samples" as ascending [file offset, count] pairs, and "bursts" as
 * [function id, hash, [count, ...]] with the first two as strings. */
#include "worker/jobs.h"

#include <fcntl.h>

static bool add_bursts(Pfx__Evidence *evidence, json_t *bursts, GError **error) {
    json_t *function, *counts, *count;
    const char *id, *hash;
    size_t index, block;

    json_array_foreach(bursts, index, function) {
        if (json_unpack(function, "[sso]", &id, &hash, &counts) != 0)
            return pfx_fail(error, "burst %zu is malformed", index);
        Pfx__FunctionCounts *added = pfx_message_new(&pfx__function_counts__descriptor);

        PFX_APPEND(evidence, functions, added);
        added->function = g_ascii_strtoull(id, NULL, 10);
        added->hash = g_ascii_strtoull(hash, NULL, 10);
        added->exposure_ns = 1;
        json_array_foreach(counts, block, count)
            PFX_APPEND(added, counts, json_integer_value(count));
    }
    return true;
}

static bool read_evidence(Pfx__Evidence *evidence, GError **error) {
    json_error_t failure;
    g_autoptr(json_t) json = json_loadf(stdin, 0, &failure);
    json_t *samples, *bursts, *pair;
    json_int_t period_ns, offset, count;
    size_t index;

    if (!json || json_unpack_ex(json, &failure, 0, "{s:I,s:o,s:o}", "period_ns", &period_ns,
                                "samples", &samples, "bursts", &bursts) != 0)
        return pfx_fail(error, "cannot read the evidence: %s", failure.text);
    json_array_foreach(samples, index, pair) {
        if (json_unpack(pair, "[II]", &offset, &count) != 0)
            return pfx_fail(error, "sample %zu is malformed", index);
        PFX_APPEND(evidence, offsets, offset);
        PFX_APPEND(evidence, cpu_ns, count * period_ns);
        evidence->samples += count;
    }
    return add_bursts(evidence, bursts, error);
}

static bool replay(const char *path, int method, const char *weights, GError **error) {
    Pfx__Query query = PFX__QUERY__INIT;
    Pfx__Job job = PFX__JOB__INIT;
    g_autoptr(Pfx__Result) result = pfx_message_new(&pfx__result__descriptor);
    Pfx__Evidence *evidence = pfx_message_new(&pfx__evidence__descriptor);
    g_auto(PfxFd) binary = open(path, O_RDONLY | O_CLOEXEC);

    if (binary < 0)
        return pfx_fail_errno(error, errno, "cannot open %s", path);
    query.kind = method < 0 ? PFX__QUERY__KIND__FEATURES : PFX__QUERY__KIND__PROFDATA;
    query.repair = MAX(method, 0);
    evidence->name = g_strdup(path);
    job.query = &query;
    job.task_case = PFX__JOB__TASK_QUERY;
    PFX_APPEND(&job, evidence, evidence);
    if (!read_evidence(evidence, error) ||
        (weights &&
         !g_file_get_contents(weights, (char **)&job.weights.data, &job.weights.len, error)) ||
        !pfx_job_export(&job, &binary, result, error))
        return false;
    return (fwrite(result->reply->file.data, result->reply->file.len, 1, stdout) == 1 &&
            fflush(stdout) == 0) ||
           pfx_fail_errno(error, errno, "cannot write");
}

int main(int argc, char **argv) {
    static const char *const outputs[] = { "features", "gnn", "flow",
                                           "none" }; /* As Pfx__Repair. */
    g_autoptr(GError) error = NULL;

    for (int i = 0; (argc == 3 || argc == 4) && i < (int)G_N_ELEMENTS(outputs); i++)
        if (g_str_equal(argv[2], outputs[i])) {
            if (!replay(argv[1], i - 1, argv[3], &error))
                g_printerr("replay: %s\n", error->message);
            return error != NULL;
        }
    g_printerr("usage: replay BINARY features|gnn|flow|none [WEIGHTS] <EVIDENCE\n");
    return 2;
}
