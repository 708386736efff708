/* One peer on the daemon's socket. Counted with g_rc_box; usable, to no effect, after it closes. */
#pragma once

#include "daemon/daemon.h"

#include <sys/socket.h>

typedef struct PfxConnection PfxConnection;

/* Takes over @envelope, which is NULL once, when the connection has closed. */
typedef void PfxMessageHandler(PfxConnection *connection, Pfx__Envelope *envelope);

struct PfxConnection {
    PfxDaemon *daemon;
    struct ucred peer;
    int fd; /* -1 once closed. */
    uv_poll_t *poll;
    PfxMessageHandler *handle;
    void *data;
    PfxFds *received; /* With the message that is being handled. */
};

/* Takes over @fd, and handles what has already arrived, so that peers are heard in order. */
void pfx_connection_open(PfxDaemon *daemon, int fd, PfxMessageHandler *handle);
void pfx_connection_close(PfxConnection *connection);

/* Sets the version. A peer that does not read is cut off, from the loop, and never waited for. */
void pfx_connection_send(PfxConnection *connection, Pfx__Envelope *envelope, const PfxFds *fds);

void pfx_connection_signal(PfxConnection *connection, Pfx__Envelope__BodyCase kind); /* A Signal. */
void pfx_connection_reply(PfxConnection *connection, const Pfx__Reply *reply);
void pfx_connection_reply_error(PfxConnection *connection, const char *message);
void pfx_connection_reply_json(PfxConnection *connection, const json_t *json);
