#include "ctl/verbs.h"

#include <errno.h>
#include <locale.h>

static const PfxVerb verbs[] = {
    { "flags", pfx_verb_flags, "[--cflags] [--libs]", 0, 0,
      "Print the flags that make a program cooperate" },
    { "run", pfx_verb_run, "-- COMMAND...", 1, UINT_MAX,
      "Run a command, profiled and optimised as it goes" },
    { "attach", pfx_verb_attach, "PID|--unit UNIT", 0, 1,
      "Sample a running process, or a systemd unit" },
    { "detach", pfx_verb_detach, "PID|NAME", 1, 1, "Stop profiling a process or a program" },
    { "status", pfx_verb_status, "[NAME]", 0, 1,
      "Show what is known of a program, or list them all" },
    { "top", pfx_verb_top, "NAME", 1, 1, "List functions by their own CPU time" },
    { "show", pfx_verb_show, "NAME FUNCTION", 2, 2, "Print a function's source with its counts" },
    { "export", pfx_verb_export, "NAME -o FILE", 1, 1, "Write a profile for clang -fprofile-use" },
    { "import", pfx_verb_import, "PERF_DATA --binary FILE", 1, 1,
      "Add the samples of perf record" },
    { "jit", pfx_verb_jit, "on|off|revert NAME", 1, 2, "Allow, forbid or take back new code" },
    { "doctor", pfx_verb_doctor, "", 0, 0, "Say what works here, and how to enable the rest" },
};

static void print_usage(FILE *out) {
    fprintf(out, "usage: profixctl VERB [OPTION...]\n\n");
    for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++)
        fprintf(out, "  %-6s %-23s %s\n", verbs[i].name, verbs[i].operands, verbs[i].help);
    fprintf(out, "\nprofixctl VERB --help lists a verb's options.\n");
}

static bool dispatch(char **arguments, GError **error) {
    if (g_strv_contains((const char *[]){ "help", "--help", "-h", NULL }, arguments[0])) {
        print_usage(stdout);
        return true;
    }
    if (g_str_equal(arguments[0], "--version")) {
        printf("profixctl %s (LLVM %d)\n", PFX_VERSION, PFX_LLVM_MAJOR);
        return true;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++)
        if (g_str_equal(arguments[0], verbs[i].name))
            return verbs[i].run(&verbs[i], arguments, error);
    return pfx_fail(error, "unknown verb '%s' (see profixctl --help)", arguments[0]);
}

int main(int argc, char **argv) {
    g_autoptr(GError) error = NULL;

    setlocale(LC_CTYPE, "");
    if (argc < 2) {
        print_usage(stderr);
        return 2;
    }
    if (dispatch(argv + 1, &error) &&
        (fflush(stdout) == 0 || pfx_fail_errno(&error, errno, "cannot print")))
        return 0;
    g_autofree char *message = pfx_printable(error->message);
    fprintf(stderr, "profixctl: %s\n", message);
    return 1;
}
