#include "proto/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SYSTEM_SOCKET PFX_SYSTEM_RUN_DIR "/profix.sock"

PfxSocketPaths pfx_socket_paths(void) {
    const char *chosen = secure_getenv("PROFIX_SOCKET");
    const char *run_dir = secure_getenv("XDG_RUNTIME_DIR");
    PfxSocketPaths paths = { SYSTEM_SOCKET, "" };

    if (chosen && *chosen) {
        snprintf(paths.own, sizeof paths.own, "%s", chosen);
    } else if (geteuid() != 0) {
        paths.fallback = SYSTEM_SOCKET;
        if (run_dir && *run_dir)
            snprintf(paths.own, sizeof paths.own, "%s/profix.sock", run_dir);
        else
            snprintf(paths.own, sizeof paths.own, "@profix-%u", geteuid());
    }
    return paths;
}

int pfx_socket_address(const char *path, struct sockaddr_un *address) {
    size_t length = strlen(path);

    if (length >= sizeof address->sun_path)
        return -ENAMETOOLONG;
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    memcpy(address->sun_path, path, length);
    if (path[0] == '@')
        address->sun_path[0] = '\0';
    return (int)(offsetof(struct sockaddr_un, sun_path) + length);
}

static bool listener_is_trusted(int fd) {
    struct ucred peer;
    struct stat run_dir;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0)
        return false;
    /* Only root can make the service's folder, so its owner is the service's user. */
    return peer.uid == 0 || peer.uid == geteuid() ||
           (stat(PFX_SYSTEM_RUN_DIR, &run_dir) == 0 && peer.uid == run_dir.st_uid);
}

int pfx_socket_connect(const char *path) {
    struct sockaddr_un address;
    int length = pfx_socket_address(path, &address), error;

    if (length < 0)
        return length;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;
    if (connect(fd, (struct sockaddr *)&address, length) < 0 || fcntl(fd, F_SETFL, 0) < 0)
        error = errno;
    else if (!listener_is_trusted(fd))
        error = EPERM;
    else
        return fd;
    close(fd);
    return -error;
}

int pfx_socket_connect_any(const PfxSocketPaths *paths) {
    int fd = pfx_socket_connect(paths->own);

    return fd < 0 && *paths->fallback ? pfx_socket_connect(paths->fallback) : fd;
}
