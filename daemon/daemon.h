/* The daemon's parts. All but the store run on libuv's default loop. */
#pragma once

#include "common/common.h"

#include <uv.h>

typedef struct PfxInspector PfxInspector;
typedef struct PfxRecorder PfxRecorder;
typedef struct PfxWorkers PfxWorkers;

typedef struct {
    PfxRecorder *recorder;
    PfxWorkers *workers;
    PfxInspector *inspector;
    GPtrArray *sessions, *pools, *units;
    GHashTable *processes; /* By pid. */
    size_t connections;
    uv_timer_t *grace; /* Runs while a process that no event told us of may still register. */
} PfxDaemon;

/* A uv_close() callback for a handle that was allocated on its own. */
static inline void pfx_free_handle(uv_handle_t *handle) {
    g_free(handle);
}

static inline uv_timer_t *pfx_timer_new(void *data) {
    uv_timer_t *timer = g_new(uv_timer_t, 1);

    uv_timer_init(uv_default_loop(), timer);
    timer->data = data;
    return timer;
}

static inline uv_poll_t *pfx_poll_new(int fd, uv_poll_cb on_readable, void *data) {
    uv_poll_t *poll = g_new(uv_poll_t, 1);

    uv_poll_init(uv_default_loop(), poll, fd);
    poll->data = data;
    uv_poll_start(poll, UV_READABLE, on_readable);
    return poll;
}

static inline void pfx_handle_close(void *handle) {
    uv_close(handle, pfx_free_handle);
}
