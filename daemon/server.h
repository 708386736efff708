/* The daemon's socket, and the requests that change what is profiled. */
#pragma once

#include "daemon/daemon.h"

/* Returns the listening socket. Fails with code EADDRINUSE if a daemon is there already. */
int pfx_server_listen(const char *path, GError **error);
void pfx_server_start(PfxDaemon *daemon, int listener);
