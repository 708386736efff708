/* Where Profix's own files are, both in the build folder and under any prefix. */
#pragma once

char *pfx_program_path(const char *name); /* profixd, profixctl */
char *pfx_private_path(const char *name); /* The worker, the plugin and its configuration. */
char *pfx_library_dir(void);              /* Holds libprofixclient. */
#define PFX_DEBUG_ROOT "/usr/lib/debug"
char *pfx_debug_file_by_build_id(const char *id); /* NULL if there is no id. */

char *pfx_state_dir(void);

/* Where the daemon that profixctl starts for this user and this state folder listens. */
char *pfx_private_socket(void);
