#include "common/paths.h"
#include "ctl/options.h"

bool pfx_verb_flags(const PfxVerb *verb, char **arguments, GError **error) {
    gboolean cflags = FALSE, libs = FALSE;
    const GOptionEntry entries[] = {
        { "cflags", 0, 0, G_OPTION_ARG_NONE, &cflags,
          "For compiling with clang " G_STRINGIFY(PFX_LLVM_MAJOR), NULL },
        { "libs", 0, 0, G_OPTION_ARG_NONE, &libs, "For linking, with any compiler", NULL },
        { 0 },
    };
    g_auto(GStrv) operands = pfx_parse_options(verb, arguments, entries, error);
    g_autofree char *config = pfx_private_path("profix-clang.cfg");
    g_autofree char *libraries = pfx_library_dir();

    if (!operands)
        return false;
    if (strpbrk(config, " \t\n,:*?["))
        return pfx_fail(
            error, "a shell or linker would split the path %s; build or install Profix elsewhere",
            config);
    if (!cflags && !libs)
        cflags = libs = TRUE;
    if (cflags)
        printf("--config %s%s", config, libs ? " " : "");
    if (libs)
        printf("-L%s -Wl,-rpath,%s %s", libraries, libraries, PFX_CLIENT_LINK_FLAG);
    putchar('\n');
    return true;
}
