#include "common/paths.h"

#include <glib.h>
#include <unistd.h>

char *pfx_program_path(const char *name) {
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *dir = g_path_get_dirname(self ? self : "");

    return g_canonicalize_filename(name, dir);
}

static char *path_in_build_folder_or(const char *installed_dir, const char *name) {
    g_autofree char *worker = pfx_program_path("profix-worker");
    g_autofree char *installed = g_build_filename(installed_dir, name, NULL);

    return pfx_program_path(g_file_test(worker, G_FILE_TEST_EXISTS) ? name : installed);
}

char *pfx_private_path(const char *name) {
    return path_in_build_folder_or(PFX_BIN_TO_LIB "/profix", name);
}

char *pfx_library_dir(void) {
    return path_in_build_folder_or(PFX_BIN_TO_LIB, ".");
}

char *pfx_debug_file_by_build_id(const char *id) {
    return strlen(id) > 2 ? g_strdup_printf(PFX_DEBUG_ROOT "/.build-id/%.2s/%s.debug", id, id + 2)
                          : NULL;
}

char *pfx_state_dir(void) {
    const char *chosen = g_getenv("PROFIX_STATE_DIR");

    if (chosen && *chosen)
        return g_canonicalize_filename(chosen, NULL);
    if (geteuid() == 0)
        return g_strdup("/var/lib/profix");
    return g_build_filename(g_get_user_state_dir(), "profix", NULL);
}

char *pfx_private_socket(void) {
    g_autofree char *state_dir = pfx_state_dir();
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, state_dir, -1);

    return g_strdup_printf("@profix-%u-%.32s", geteuid(), digest);
}
