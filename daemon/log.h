#pragma once

#include <glib.h>

/* Writes a line to stderr, safe for a terminal. If nobody reads it, the line is dropped, since
 * processes may be waiting for the daemon. */
void pfx_daemon_log(const char *format, ...) G_GNUC_PRINTF(1, 2);
