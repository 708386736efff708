/* top: once into a pipe, and over and over in a terminal. */
#include "ctl/daemon.h"
#include "ctl/options.h"

#include <sys/ioctl.h>
#include <unistd.h>

enum { DEFAULT_ROWS = 25, LINES_BESIDE_ROWS = 3, SHORT_BUILD_ID = 8 };

/* The row's @key, and in brackets its @detail if that alone tells it from another printed row's. */
static char *label_of(const json_t *rows, size_t printed, const json_t *row, const char *key,
                      const char *detail, int detail_length) {
    g_autofree char *full = g_strdup_printf("%s (%.*s)", pfx_json_string(row, key), detail_length,
                                            pfx_json_string(row, detail));

    for (size_t i = 0; *pfx_json_string(row, detail) && i < printed; i++) {
        const json_t *other = json_array_get(rows, i);

        if (g_str_equal(pfx_json_string(other, key), pfx_json_string(row, key)) &&
            !g_str_equal(pfx_json_string(other, detail), pfx_json_string(row, detail)))
            return pfx_printable(full);
    }
    return pfx_printable(pfx_json_string(row, key));
}

static void print_top(const json_t *top, size_t most_rows) {
    const json_t *rows = json_object_get(top, "functions"), *note;
    size_t printed = MIN(json_array_size(rows), most_rows), index;

    if (printed == 0)
        printf("There are no samples.\n");
    else
        printf("%6s %9s  %-20s %s\n", "SHARE", "SECONDS", "BINARY", "FUNCTION");
    for (size_t i = 0; i < printed; i++) {
        const json_t *row = json_array_get(rows, i);
        size_t compared = MIN(printed, 1000);
        g_autofree char *name = label_of(rows, compared, row, "name", "file", INT_MAX);
        g_autofree char *binary =
            label_of(rows, compared, row, "binary", "build_id", SHORT_BUILD_ID);

        printf("%5.1f%% %9.2f  %-20s %s\n", 100 * pfx_json_number(row, "share"),
               pfx_json_number(row, "cpu_seconds"), binary, name);
    }
    json_array_foreach(json_object_get(top, "notes"), index, note) {
        g_autofree char *text = pfx_printable(json_string_value(note));

        printf("Note: %s\n", text);
    }
}

/* Each frame leaves the terminal as it found it, so that any signal may end us between two. */
static void draw_frame(const json_t *top, size_t most_rows) {
    size_t other_lines = LINES_BESIDE_ROWS + json_array_size(json_object_get(top, "notes"));
    struct winsize size = { 0 };

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    printf("\033[H\033[J\033[?7l"); /* Home, clear, and cut long lines. */
    print_top(top,
              size.ws_row > other_lines ? MIN(most_rows, size.ws_row - other_lines) : most_rows);
    printf("\033[?7hCtrl-C ends this.\n");
    fflush(stdout);
}

bool pfx_verb_top(const PfxVerb *verb, char **arguments, GError **error) {
    int rows = DEFAULT_ROWS;
    gboolean once = FALSE;
    const GOptionEntry entries[] = {
        { "rows", 'n', 0, G_OPTION_ARG_INT, &rows, "Print N functions; JSON has all", "N" },
        { "once", 0, 0, G_OPTION_ARG_NONE, &once, "Print once, even in a terminal", NULL },
        { 0 },
    };
    bool json;
    g_autoptr(Pfx__Query) query = pfx_parse_query(verb, arguments, entries, true, &json, error);

    if (!query)
        return false;
    if (rows < 1)
        return pfx_fail(error, "--rows must be at least 1");
    query->kind = PFX__QUERY__KIND__TOP;
    for (bool is_live = !json && !once && isatty(STDOUT_FILENO);;) {
        g_auto(PfxAnswer) answer = { 0 };
        int64_t asked_us = g_get_monotonic_time();

        if (!pfx_ask(PFX__ENVELOPE__BODY_QUERY, query, &answer, error))
            return false;
        if (json)
            pfx_print_json(answer.json);
        else if (!is_live)
            print_top(answer.json, rows);
        if (!is_live)
            return true;
        draw_frame(answer.json, rows);
        /* A large profile is asked for less often, so that watching takes little of the machine. */
        g_usleep(MAX(G_USEC_PER_SEC, 10 * (g_get_monotonic_time() - asked_us)));
    }
}
