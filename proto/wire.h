/* One protobuf message, with descriptors, per packet of a SOCK_SEQPACKET socket. A message too
 * long for a packet travels in a sealed memfd, so nobody buffers partial messages.
 * libprofixclient links this: plain libc, and errors are negative errno. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stddef.h>

enum { PFX_PROTOCOL_VERSION = 2, PFX_WIRE_MAX_FDS = 200 };

typedef struct {
    size_t count;
    int fds[PFX_WIRE_MAX_FDS + 1];
} PfxFds;

void pfx_fds_close(PfxFds *fds);

/* Never waits and never raises SIGPIPE. @fds may be NULL. */
int pfx_wire_send(int socket, const ProtobufCMessage *message, const PfxFds *fds);

/* Returns -ECONNRESET at the end of the stream, -EMSGSIZE above @max_size and -EBADMSG for
 * anything malformed. With @fds NULL, descriptors that arrive are closed. */
int pfx_wire_receive(int socket, const ProtobufCMessageDescriptor *type, size_t max_size,
                     ProtobufCMessage **message, PfxFds *fds);

/* Returns a new memfd that holds @data and can never change. */
int pfx_memfd_sealed(const char *name, const void *data, size_t size);
int pfx_memfd_is_sealed(int fd);
