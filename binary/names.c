#include "binary/names.h"

#include <glib.h>
#define HAVE_DECL_BASENAME 1 /* Or libiberty declares its own. */
#include <libiberty/demangle.h>

size_t pfx_stem_length(const char *symbol) {
    /* Go names hold dots, so cut only at suffixes that a C compiler adds. */
    static const char *const suffixes[] = { ".profix",     ".cold",         ".part.",
                                            ".isra.",      ".llvm.",        ".__uniq.",
                                            ".constprop.", ".specialized.", ".lto_priv." };

    for (const char *dot = strchr(symbol, '.'); dot; dot = strchr(dot + 1, '.'))
        for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++)
            if (g_str_has_prefix(dot, suffixes[i]))
                return dot - symbol;
    return strlen(symbol);
}

char *pfx_demangle(const char *symbol) {
    g_autofree char *stem = g_strndup(symbol, pfx_stem_length(symbol));
    char *demangled = cplus_demangle(stem, DMGL_AUTO | DMGL_PARAMS | DMGL_ANSI);

    return demangled ? demangled : g_steal_pointer(&stem);
}
