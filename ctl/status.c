/* status. The text is made from the JSON, so the two cannot disagree. */
#include "ctl/daemon.h"
#include "ctl/options.h"

enum { LOG_LINES = 10 };

static long long integer(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static char *time_of(const json_t *object) {
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_local(integer(object, "time"));

    return g_date_time_format(time, "%F %T");
}

static void print_log(const json_t *log) {
    for (size_t i = MIN(json_array_size(log), LOG_LINES); i-- > 0;) {
        const json_t *entry = json_array_get(log, i);
        g_autofree char *when = time_of(entry), *message = pfx_json_printable(entry, "message");

        printf("  Log:      %s  ", when);
        if (integer(entry, "pid"))
            printf("process %lld: ", integer(entry, "pid"));
        printf("%s\n", message);
    }
}

static void print_generation(const json_t *generation) {
    g_autofree char *when = time_of(generation), *state = pfx_json_printable(generation, "state"),
                    *recipes = pfx_json_printable(generation, "recipes");

    printf("    %s  %-9s  %lld functions, compiled in %.1f s", when, state,
           integer(generation, "functions"), pfx_json_number(generation, "compile_seconds"));
    if (pfx_json_number(generation, "cost") > 0)
        printf(", CPU time x%.3f +/- %.3f", pfx_json_number(generation, "cost"),
               pfx_json_number(generation, "cost_error"));
    putchar('\n');
    if (*recipes)
        printf("      recipes for %s\n", recipes);
}

static void print_accuracy(const json_t *accuracy) {
    if (integer(accuracy, "functions") == 0)
        printf("  Repair:   cannot be judged until a function has both samples and burst counts\n");
    else
        printf("  Repair:   samples overlap the bursts by %.1f%% with gnn (%s weights) and %.1f%% "
               "with flow, in %lld functions\n",
               100 * pfx_json_number(accuracy, "gnn"),
               json_is_true(json_object_get(accuracy, "local_weights")) ? "local" : "built-in",
               100 * pfx_json_number(accuracy, "flow"), integer(accuracy, "functions"));
}

static void print_program(const json_t *program) {
    const json_t *jit = json_object_get(program, "jit"),
                 *processes = json_object_get(program, "processes");
    g_autofree char *name = pfx_json_printable(program, "name"),
                    *sampler = pfx_json_printable(program, "sampler"),
                    *reason = pfx_json_printable(jit, "reason");
    json_t *item;
    size_t index;

    g_autofree char *store_error = pfx_json_printable(program, "store_error");
    printf("%s\n", name);
    if (*store_error)
        printf("  Warning:  new evidence is being lost: %s\n", store_error);
    if (json_array_size(processes) == 0)
        printf("  Process:  none is being profiled\n");
    json_array_foreach(processes, index, item) {
        g_autofree char *activity = pfx_json_printable(item, "activity");

        printf("  Process:  %lld, %s\n", integer(item, "pid"), activity);
    }
    printf("  Samples:  %lld (%.1f s of CPU time, %lld lost), by %s\n", integer(program, "samples"),
           pfx_json_number(program, "cpu_seconds"), integer(program, "lost_samples"), sampler);
    printf("  Bursts:   %lld\n", integer(program, "bursts"));
    if (json_object_get(program, "accuracy"))
        print_accuracy(json_object_get(program, "accuracy"));
    printf("  JIT:      %s%lld installed, %lld kept, %lld reverted\n",
           json_is_true(json_object_get(jit, "off")) ? "off; " : "", integer(jit, "installed"),
           integer(jit, "kept"), integer(jit, "reverted"));
    json_array_foreach(json_object_get(jit, "generations"), index, item)
        print_generation(item);
    if (*reason)
        printf("  Latest:   %s\n", reason);
    json_array_foreach(json_object_get(jit, "skipped"), index, item) {
        g_autofree char *function = pfx_json_printable(item, "function"),
                        *why = pfx_json_printable(item, "reason");

        printf("  Skipped:  %s: %s\n", function, why);
    }
    print_log(json_object_get(jit, "log"));
}

static void print_programs(const json_t *programs) {
    json_t *program;
    size_t index;

    if (json_array_size(programs) == 0)
        printf("Nothing has been profiled yet. Try: profixctl run -- COMMAND\n");
    else
        printf("%6s %9s %10s %8s %5s  %s\n", "USER", "PROCESSES", "SAMPLES", "BURSTS", "KEPT",
               "NAME");
    json_array_foreach(programs, index, program) {
        g_autofree char *name = pfx_json_printable(program, "name");

        printf("%6lld %9zu %10lld %8lld %5lld  %s\n", integer(program, "owner"),
               json_array_size(json_object_get(program, "processes")), integer(program, "samples"),
               integer(program, "bursts"), integer(json_object_get(program, "jit"), "kept"), name);
    }
}

bool pfx_verb_status(const PfxVerb *verb, char **arguments, GError **error) {
    gboolean with_accuracy = FALSE;
    const GOptionEntry entries[] = {
        { "accuracy", 0, 0, G_OPTION_ARG_NONE, &with_accuracy,
          "Also judge the repair of samples by the bursts, which takes as long as an export",
          NULL },
        { 0 },
    };
    bool json;
    g_autoptr(Pfx__Query) query = pfx_parse_query(verb, arguments, entries, false, &json, error);
    g_auto(PfxAnswer) answer = { 0 }, accuracy = { 0 };

    if (query && with_accuracy && !*query->name)
        return pfx_fail(error, "--accuracy needs a program's name");
    if (!query || !pfx_ask(PFX__ENVELOPE__BODY_QUERY, query, &answer, error))
        return false;
    if (with_accuracy) {
        query->kind = PFX__QUERY__KIND__ACCURACY;
        if (!pfx_ask(PFX__ENVELOPE__BODY_QUERY, query, &accuracy, error))
            return false;
        json_object_set(answer.json, "accuracy", accuracy.json);
    }
    if (json)
        pfx_print_json(answer.json);
    else if (*query->name)
        print_program(answer.json);
    else
        print_programs(json_object_get(answer.json, "programs"));
    return true;
}
