/* show: a function's source, with what the profile says of each line. */
#include "ctl/daemon.h"
#include "ctl/options.h"

#include <sys/stat.h>

enum { MAX_SOURCE_BYTES = 256 << 20 };

/* The lines of the source that was compiled, or none after saying why. The path is the binary's. */
static GStrv read_source(const json_t *function) {
    const char *path = pfx_json_string(function, "file"), *md5 = pfx_json_string(function, "md5");
    g_autofree char *text = NULL;
    struct stat status;
    gsize size;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size > MAX_SOURCE_BYTES ||
        !g_file_get_contents(path, &text, &size, NULL)) {
        printf("The source file cannot be read.\n");
        return NULL;
    }
    g_autofree char *found =
        g_compute_checksum_for_data(G_CHECKSUM_MD5, (const guchar *)text, size);
    if (*md5 && !g_str_equal(md5, found)) {
        printf("The source file has changed since it was compiled.\n");
        return NULL;
    }
    return g_strsplit(text + (g_str_has_prefix(text, "\ufeff") ? strlen("\ufeff") : 0), "\n", -1);
}

static void print_text(const char *text) {
    g_autoptr(GString) spaced = g_string_new(text);

    g_string_replace(spaced, "\t", "    ", 0);
    g_autofree char *printable = pfx_printable(g_strchomp(spaced->str));
    printf("%s\n", printable);
}

static void print_lines(const json_t *function) {
    const json_t *lines = json_object_get(function, "lines");
    g_auto(GStrv) source = read_source(function);
    size_t source_lines = source ? g_strv_length(source) : 0;

    printf("%13s %8s %-8s %5s\n", "COUNT", "SECONDS", "FROM", "LINE");
    for (size_t number = (size_t)pfx_json_number(function, "line"), next = 0;
         next < json_array_size(lines); number++) {
        const json_t *line = json_array_get(lines, next);
        bool has_code = (double)number >= pfx_json_number(line, "line");

        if (has_code) {
            g_autofree char *origin = pfx_json_printable(line, "origin");

            printf("%13.0f %8.3f %-8s ", pfx_json_number(line, "count"),
                   pfx_json_number(line, "cpu_seconds"), origin);
        } else if (source) {
            printf("%32s", "");
        } else {
            continue;
        }
        printf("%5zu  ", number);
        print_text(number - 1 < source_lines ? source[number - 1] : "");
        next += has_code;
    }
}

static void print_function(const json_t *function) {
    g_autofree char *name = pfx_json_printable(function, "name"),
                    *file = pfx_json_printable(function, "file");
    json_t *item;
    size_t index;

    printf("%s, in %s\n", name, file);
    if (!json_is_true(json_object_get(function, "counted")))
        printf("No burst counted it, so every figure but the seconds is a rough estimate.\n");
    printf("%.0f calls, or %.4g in each CPU second of its binary\n",
           pfx_json_number(function, "calls"), pfx_json_number(function, "calls_per_cpu_second"));
    print_lines(function);
    json_array_foreach(json_object_get(function, "loops"), index, item) {
        printf("Line %.0f: a loop", pfx_json_number(item, "line"));
        if (pfx_json_number(item, "trips") > 0)
            printf(" of %.1f trips", pfx_json_number(item, "trips"));
        printf(", whose longest chain is %.0f dependent IR instructions\n",
               pfx_json_number(item, "longest_chain"));
    }
    json_array_foreach(json_object_get(function, "branches"), index, item)
        printf("Line %.0f: a branch that goes one way in %.1f%% of %.0f passes\n",
               pfx_json_number(item, "line"), 100 * pfx_json_number(item, "bias"),
               pfx_json_number(item, "count"));
    json_array_foreach(json_object_get(function, "callees"), index, item) {
        g_autofree char *callee = pfx_json_printable(item, "callee");

        printf("Line %.0f: %.0f calls of %s\n", pfx_json_number(item, "line"),
               pfx_json_number(item, "count"), callee);
    }
}

bool pfx_verb_show(const PfxVerb *verb, char **arguments, GError **error) {
    bool json;
    g_autoptr(Pfx__Query) query = pfx_parse_query(verb, arguments, NULL, true, &json, error);
    g_auto(PfxAnswer) answer = { 0 };
    json_t *function;
    size_t index;

    if (!query)
        return false;
    query->kind = PFX__QUERY__KIND__SHOW;
    if (!pfx_ask(PFX__ENVELOPE__BODY_QUERY, query, &answer, error))
        return false;
    if (json) {
        pfx_print_json(answer.json);
        return true;
    }
    json_array_foreach(json_object_get(answer.json, "functions"), index, function) {
        if (index > 0)
            putchar('\n');
        print_function(function);
    }
    return true;
}
