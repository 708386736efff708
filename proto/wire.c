#include "proto/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first byte of a packet says where the message is. */
enum { IN_PACKET = 'P', IN_LAST_FD = 'F', MAX_IN_PACKET = 16384 };
enum { SEALS = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW };

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(((PfxFds *)0)->fds))];
} Control;

void pfx_fds_close(PfxFds *fds) {
    while (fds->count > 0)
        close(fds->fds[--fds->count]);
}

int pfx_memfd_sealed(const char *name, const void *data, size_t size) {
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), result;

    if (fd < 0)
        return -errno;
    errno = ENOSPC; /* What a short write means. */
    if (write(fd, data, size) != (ssize_t)size || fcntl(fd, F_ADD_SEALS, SEALS) < 0) {
        result = -errno;
        close(fd);
        return result;
    }
    return fd;
}

int pfx_memfd_is_sealed(int fd) {
    int seals = fcntl(fd, F_GET_SEALS);

    return seals >= 0 && (seals & SEALS) == SEALS;
}

static int send_packet(int socket, char where, void *data, size_t size, const PfxFds *fds) {
    struct iovec parts[] = { { &where, 1 }, { data, size } };
    struct msghdr packet = { .msg_iov = parts, .msg_iovlen = 2 };
    Control control = { 0 };

    if (fds->count > 0) {
        size_t bytes = fds->count * sizeof(int);

        control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(bytes),
                                           .cmsg_level = SOL_SOCKET,
                                           .cmsg_type = SCM_RIGHTS };
        memcpy(control.bytes + CMSG_LEN(0), fds->fds, bytes);
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(bytes);
    }
    return sendmsg(socket, &packet, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

int pfx_wire_send(int socket, const ProtobufCMessage *message, const PfxFds *fds) {
    PfxFds attached = fds ? *fds : (PfxFds){ 0 };
    size_t size = protobuf_c_message_get_packed_size(message);
    uint8_t *data = malloc(size + 1);
    int result;

    if (!data)
        return -ENOMEM;
    protobuf_c_message_pack(message, data);
    if (size <= MAX_IN_PACKET) {
        result = send_packet(socket, IN_PACKET, data, size, &attached);
    } else if ((result = pfx_memfd_sealed("profix-message", data, size)) >= 0) {
        int fd = attached.fds[attached.count++] = result;

        result = send_packet(socket, IN_LAST_FD, NULL, 0, &attached);
        close(fd);
    }
    free(data);
    return result;
}

static int unpack_file(int fd, const ProtobufCMessageDescriptor *type, size_t max_size,
                       ProtobufCMessage **message) {
    struct stat status;

    /* Without the seals, the sender could truncate the file under our mapping. */
    if (!pfx_memfd_is_sealed(fd) || fstat(fd, &status) < 0)
        return -EBADMSG;
    if ((size_t)status.st_size > max_size)
        return -EMSGSIZE;
    void *data = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return -EBADMSG;
    *message = protobuf_c_message_unpack(type, NULL, status.st_size, data);
    munmap(data, status.st_size);
    return *message ? 0 : -EBADMSG;
}

int pfx_wire_receive(int socket, const ProtobufCMessageDescriptor *type, size_t max_size,
                     ProtobufCMessage **message, PfxFds *fds) {
    uint8_t data[1 + MAX_IN_PACKET];
    Control control;
    struct msghdr packet = { .msg_iov = &(struct iovec){ data, sizeof data },
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(((PfxFds *)0)->fds)) };
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &packet, MSG_CMSG_CLOEXEC));
    PfxFds received = { 0 };
    int result = -EBADMSG;

    if (size < 0)
        return -errno;
    if (CMSG_FIRSTHDR(&packet) && control.header.cmsg_type == SCM_RIGHTS) {
        received.count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(received.fds, control.bytes + CMSG_LEN(0), received.count * sizeof(int));
    }

    if (size == 0) {
        result = -ECONNRESET;
    } else if (packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
        result = -EMSGSIZE;
    } else if (data[0] == IN_PACKET) {
        *message = protobuf_c_message_unpack(type, NULL, size - 1, data + 1);
        result = *message ? 0 : -EBADMSG;
    } else if (data[0] == IN_LAST_FD && received.count > 0) {
        int fd = received.fds[--received.count];

        result = unpack_file(fd, type, max_size, message);
        close(fd);
    }

    if (result == 0 && fds)
        *fds = received;
    else
        pfx_fds_close(&received);
    return result;
}
