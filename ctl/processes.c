/* run, attach and detach. */
#include "ctl/daemon.h"
#include "ctl/options.h"
#include "proto/socket.h"

#include <errno.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 }; /* As a shell's. */

#define NAME_OPTION(variable)                                                                      \
    { "name", 0, 0, G_OPTION_ARG_FILENAME, variable, "File the profile under NAME", "NAME" }

static bool set_name(Pfx__Attach *attach, char *name, GError **error) {
    if (!name)
        return true;
    attach->name = name;
    attach->name_is_chosen = true;
    return pfx_check_name(name, error);
}

G_NORETURN static void fail_to_run(const char *command, int code) {
    g_autofree char *printable = pfx_printable(command);

    fprintf(stderr, "profixctl: cannot run %s: %s\n", printable, g_strerror(code));
    exit(code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/* The application comes first, so it runs even if this fails. */
static void start_profiling(Pfx__Attach *attach) {
    g_auto(PfxAnswer) answer = { 0 };
    g_autoptr(GError) failure = NULL;

    if (pfx_ask(PFX__ENVELOPE__BODY_ATTACH, attach, &answer, &failure)) {
        g_setenv("PROFIX_JIT", "1", TRUE);
        g_setenv("PROFIX_FOLLOWED", "1", TRUE);
        if (answer.private_socket)
            g_setenv("PROFIX_SOCKET", answer.private_socket, TRUE);
    } else {
        g_autofree char *printable = pfx_printable(failure->message);

        fprintf(stderr, "profixctl: running without a profile: %s\n", printable);
    }
}

/* We become the command, so its stdio, signals, pid and exit status are simply its own. */
bool pfx_verb_run(const PfxVerb *verb, char **arguments, GError **error) {
    Pfx__Attach attach = PFX__ATTACH__INIT;
    g_autofree char *name = NULL;
    static const char *const swaps[] = { PFX_SWAP_NAMES, NULL };
    g_autofree char *swap = NULL;
    gboolean no_jit = FALSE, no_bursts = FALSE, perf_map = FALSE;
    const GOptionEntry entries[] = {
        NAME_OPTION(&name),
        { "no-jit", 0, 0, G_OPTION_ARG_NONE, &no_jit, "Install no optimised code", NULL },
        { "no-bursts", 0, 0, G_OPTION_ARG_NONE, &no_bursts, "Install no counting copies", NULL },
        { "swap", 0, 0, G_OPTION_ARG_FILENAME, &swap,
          "For tests, force in all new code: counting, optimised or both", "CODE" },
        { "perf-map", 0, 0, G_OPTION_ARG_NONE, &perf_map,
          "Name new code for perf, in /tmp/perf-PID.map", NULL },
        { 0 },
    };
    g_auto(GStrv) command = pfx_parse_options(verb, arguments, entries, error);
    if (!command || pfx_parse_choice("--swap", swap, swaps, error) < 0)
        return false;
    g_autofree char *file_name = attach.name = g_path_get_basename(command[0]);
    g_autofree char *path = g_find_program_in_path(command[0]);
    attach.from_exec = true;
    attach.may_take_code = !no_bursts;
    if (!set_name(&attach, name, error))
        return false;
    if (!path) /* Before a profile is begun under its name. */
        fail_to_run(command[0],
                    strchr(command[0], '/') && access(command[0], F_OK) == 0 ? EACCES : ENOENT);

    /* In the environment, the choices reach every descendant and outlast the daemon. */
    if (no_jit)
        g_setenv("PROFIX_NO_JIT", "1", TRUE);
    if (no_bursts)
        g_setenv("PROFIX_NO_BURSTS", "1", TRUE);
    if (swap)
        g_setenv("PROFIX_SWAP", swap, TRUE);
    if (perf_map)
        g_setenv("PROFIX_PERF_MAP", "1", TRUE);
    if (name)
        g_setenv("PROFIX_NAME", name, TRUE);
    const char *disable = g_getenv("PROFIX_DISABLE");
    if (!disable || !*disable || g_str_equal(disable, "0"))
        start_profiling(&attach);
    execvp(command[0], command);
    fail_to_run(command[0], errno);
}

static bool parse_pid(const char *text, int32_t *pid) {
    gint64 number;

    if (!g_ascii_string_to_signed(text, 10, 1, INT32_MAX, &number, NULL))
        return false;
    *pid = (int32_t)number;
    return true;
}

bool pfx_verb_attach(const PfxVerb *verb, char **arguments, GError **error) {
    Pfx__Attach attach = PFX__ATTACH__INIT;
    g_autofree char *name = NULL, *unit = NULL;
    const GOptionEntry entries[] = {
        NAME_OPTION(&name),
        { "unit", 0, 0, G_OPTION_ARG_FILENAME, &unit, "Follow UNIT across its restarts", "UNIT" },
        { 0 },
    };
    g_auto(GStrv) operands = pfx_parse_options(verb, arguments, entries, error);
    g_auto(PfxAnswer) answer = { 0 };

    if (!operands)
        return false;
    if (!operands[0] == !(unit && *g_strstrip(unit)))
        return pfx_fail(error, "give either a process id or --unit UNIT");
    if (operands[0] && !parse_pid(g_strstrip(operands[0]), &attach.pid))
        return pfx_fail(error, "'%s' is not a process id", operands[0]);
    if (!operands[0])
        attach.name = attach.unit = unit;
    if (!set_name(&attach, name, error) ||
        !pfx_ask(PFX__ENVELOPE__BODY_ATTACH, &attach, &answer, error))
        return false;
    g_autofree char *program = pfx_json_printable(answer.json, "name");
    if (operands[0])
        printf("Profiling process %d as %s until it ends or is detached.\n", attach.pid, program);
    else
        printf("Profiling the unit as %s, across restarts, until it is detached.\n", program);
    return true;
}

bool pfx_verb_detach(const PfxVerb *verb, char **arguments, GError **error) {
    g_auto(GStrv) operands = pfx_parse_options(verb, arguments, NULL, error);
    Pfx__Detach detach = PFX__DETACH__INIT;
    g_auto(PfxAnswer) answer = { 0 };
    json_t *pid;
    size_t index;

    if (!operands)
        return false;
    detach.name = operands[0];
    parse_pid(operands[0], &detach.pid);
    if (!pfx_ask(PFX__ENVELOPE__BODY_DETACH, &detach, &answer, error))
        return false;
    json_array_foreach(json_object_get(answer.json, "pids"), index, pid)
        printf("Detached process %lld.\n", json_integer_value(pid));
    return true;
}
