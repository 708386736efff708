#include "ctl/daemon.h"
#include "ctl/options.h"

#include <errno.h>
#include <fcntl.h>

static bool add_file(PfxFds *files, const char *path, GError **error) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0)
        return pfx_fail_errno(error, errno, "cannot open %s", path);
    files->fds[files->count++] = fd;
    return true;
}

bool pfx_verb_import(const PfxVerb *verb, char **arguments, GError **error) {
    g_autofree char *binary = NULL, *name = NULL;
    gboolean json = FALSE;
    const GOptionEntry entries[] = {
        { "binary", 0, 0, G_OPTION_ARG_FILENAME, &binary,
          "The executable or library that was sampled", "FILE" },
        { "name", 0, 0, G_OPTION_ARG_FILENAME, &name, "File the profile under NAME", "NAME" },
        { "json", 0, 0, G_OPTION_ARG_NONE, &json, "Print JSON", NULL },
        { 0 },
    };
    g_auto(GStrv) operands = pfx_parse_options(verb, arguments, entries, error);
    Pfx__Recording recording = PFX__RECORDING__INIT;
    g_auto(PfxAnswer) answer = { 0 };
    g_auto(PfxFds) files = { 0 };

    if (!operands)
        return false;
    if (!binary)
        return pfx_fail(error, "say what was sampled with --binary FILE");
    if (!add_file(&files, operands[0], error) || !add_file(&files, binary, error))
        return false;
    g_autofree char *target = realpath(binary, NULL); /* perf names what links lead to. */
    recording.binary_name = basename(target ? target : binary);
    recording.name = name ? name : basename(binary);
    if (!pfx_check_name(recording.name, error) ||
        !pfx_ask_with_files(PFX__ENVELOPE__BODY_RECORDING, &recording, &files, &answer, error))
        return false;

    g_autofree char *printable = pfx_printable(recording.name);
    if (json)
        pfx_print_json(answer.json);
    else
        printf("Added %lld samples to %s, %lld of them in the binary.\n",
               json_integer_value(json_object_get(answer.json, "samples")), printable,
               json_integer_value(json_object_get(answer.json, "samples_in_binary")));
    return true;
}
