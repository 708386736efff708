#include "ctl/daemon.h"
#include "ctl/options.h"

#include <errno.h>
#include <sys/stat.h>

/* A regular file appears whole or not at all. A link or a device such as /dev/stdout is written
 * through, not replaced. */
static bool write_file(const char *path, const ProtobufCBinaryData *contents, GError **error) {
    struct stat status;
    bool is_special = lstat(path, &status) == 0 && !S_ISREG(status.st_mode);
    FILE *file = is_special ? fopen(path, "we") : NULL;
    g_autoptr(GError) failure = NULL;

    if (is_special) {
        bool ok = file && fwrite(contents->data, 1, contents->len, file) == contents->len;

        return (file && fclose(file) == 0 && ok) ||
               pfx_fail_errno(error, errno, "cannot write %s", path);
    }
    return g_file_set_contents(path, (const char *)contents->data, (gssize)contents->len,
                               &failure) ||
           pfx_fail(error, "cannot write %s:%s", path, strrchr(failure->message, ':') + 1);
}

bool pfx_verb_export(const PfxVerb *verb, char **arguments, GError **error) {
    static const char *const formats[] = { "profdata", "features", NULL };
    static const char *const repairs[] = { "gnn", "flow", "none", NULL }; /* As Pfx__Repair. */
    g_autofree char *path = NULL, *format_name = NULL, *repair_name = NULL;
    const GOptionEntry entries[] = {
        { "output", 'o', 0, G_OPTION_ARG_FILENAME, &path, "Write to FILE", "FILE" },
        { "format", 0, 0, G_OPTION_ARG_FILENAME, &format_name,
          "profdata (default), or features for training", "FORMAT" },
        { "repair", 0, 0, G_OPTION_ARG_FILENAME, &repair_name,
          "What fills the gaps between bursts: gnn (default), flow or none", "METHOD" },
        { 0 },
    };
    bool json;
    g_autoptr(Pfx__Query) query = pfx_parse_query(verb, arguments, entries, true, &json, error);
    g_auto(PfxAnswer) answer = { 0 };
    int format, repair;

    if (!query || (format = pfx_parse_choice("--format", format_name, formats, error)) < 0 ||
        (repair = pfx_parse_choice("--repair", repair_name, repairs, error)) < 0)
        return false;
    if (!path || !*path)
        return pfx_fail(error, "say where to write with -o FILE");
    query->kind = PFX__QUERY__KIND__PROFDATA + format;
    query->repair = repair;
    if (!pfx_ask(PFX__ENVELOPE__BODY_QUERY, query, &answer, error) ||
        !write_file(path, &answer.envelope->reply->file, error))
        return false;

    g_autofree char *printable = pfx_printable(path);
    if (json)
        pfx_print_json(answer.json);
    else
        fprintf(stderr,
                "Wrote %s: %lld functions counted in bursts, %lld inferred from %lld samples.\n",
                printable, json_integer_value(json_object_get(answer.json, "counted_functions")),
                json_integer_value(json_object_get(answer.json, "inferred_functions")),
                json_integer_value(json_object_get(answer.json, "samples")));
    return true;
}
