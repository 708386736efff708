/* Where the daemon listens, and whom its clients believe. A path that begins with '@' names an
 * abstract socket. Plain libc, and errors are negative errno. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#define PFX_SYSTEM_RUN_DIR "/run/profix"

enum { PFX_MAX_NAME = 255 }; /* Bytes in a program's name. */

#define PFX_SWAP_NAMES "none", "counting", "optimised", "both" /* By Pfx__Swap. */
#define PFX_FILTERED "it has a seccomp filter, which might kill it for patching itself"

/* An empty path stands for none. One byte longer than an address, so that excess shows. */
typedef struct {
    char own[sizeof(((struct sockaddr_un *)0)->sun_path) + 1]; /* Where our own profixd listens. */
    const char *fallback;                                      /* The system's daemon. */
} PfxSocketPaths;

/* Reads PROFIX_SOCKET and XDG_RUNTIME_DIR. */
PfxSocketPaths pfx_socket_paths(void);

/* Returns the length of @address, or -ENAMETOOLONG. */
int pfx_socket_address(const char *path, struct sockaddr_un *address);

/* Connects without waiting and returns a blocking socket. Returns -EPERM unless the listener is
 * root, the service's user or our own. */
int pfx_socket_connect(const char *path);
int pfx_socket_connect_any(const PfxSocketPaths *paths);
