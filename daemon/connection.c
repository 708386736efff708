#include "daemon/connection.h"

#include <errno.h>
#include <unistd.h>

enum { MAX_MESSAGE_BYTES = 4 << 20 };

void pfx_connection_close(PfxConnection *connection) {
    if (connection->fd < 0)
        return;
    pfx_handle_close(connection->poll);
    close(connection->fd);
    connection->fd = -1;
    connection->daemon->connections--;
    connection->handle(connection, NULL);
    g_rc_box_release(connection);
}

static void on_readable(uv_poll_t *poll, int status, int events) {
    PfxConnection *connection = poll->data;
    g_auto(PfxFds) received = { 0 };
    ProtobufCMessage *message;
    int result = pfx_wire_receive(connection->fd, &pfx__envelope__descriptor, MAX_MESSAGE_BYTES,
                                  &message, &received);

    if (result == -EAGAIN && status == 0)
        return;
    if (result == 0 && ((Pfx__Envelope *)message)->version == PFX_PROTOCOL_VERSION) {
        connection->received = &received;
        connection->handle(connection, (Pfx__Envelope *)message);
        return;
    }
    if (result == 0) {
        pfx_message_free(message);
        pfx_connection_reply_error(connection, "the daemon is of another version (" PFX_VERSION
                                               "); restart it");
    }
    pfx_connection_close(connection);
}

void pfx_connection_open(PfxDaemon *daemon, int fd, PfxMessageHandler *handle) {
    struct ucred peer;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0) {
        close(fd);
        return;
    }
    PfxConnection *connection = g_rc_box_new(PfxConnection);
    *connection = (PfxConnection){ daemon, peer, fd, pfx_poll_new(fd, on_readable, connection),
                                   .handle = handle };
    daemon->connections++;
    on_readable(connection->poll, 0, UV_READABLE);
}

void pfx_connection_send(PfxConnection *connection, Pfx__Envelope *envelope, const PfxFds *fds) {
    envelope->version = PFX_PROTOCOL_VERSION;
    if (connection->fd >= 0 && pfx_wire_send(connection->fd, &envelope->base, fds) < 0)
        shutdown(connection->fd, SHUT_RDWR);
}

void pfx_connection_signal(PfxConnection *connection, Pfx__Envelope__BodyCase kind) {
    Pfx__Envelope envelope = PFX__ENVELOPE__INIT;

    envelope.body_case = kind;
    envelope.cancel = &(Pfx__Signal)PFX__SIGNAL__INIT;
    pfx_connection_send(connection, &envelope, NULL);
}

void pfx_connection_reply(PfxConnection *connection, const Pfx__Reply *reply) {
    Pfx__Envelope envelope = PFX__ENVELOPE__INIT;

    envelope.body_case = PFX__ENVELOPE__BODY_REPLY;
    envelope.reply = (Pfx__Reply *)reply;
    pfx_connection_send(connection, &envelope, NULL);
}

void pfx_connection_reply_error(PfxConnection *connection, const char *message) {
    Pfx__Reply reply = PFX__REPLY__INIT;

    reply.error = (char *)message;
    pfx_connection_reply(connection, &reply);
}

void pfx_connection_reply_json(PfxConnection *connection, const json_t *json) {
    g_autofree char *text = json_dumps(json, JSON_REAL_PRECISION(9));
    Pfx__Reply reply = PFX__REPLY__INIT;

    reply.json = text;
    pfx_connection_reply(connection, &reply);
}
