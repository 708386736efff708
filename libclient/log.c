/* The agent has a descriptor table of its own, in which a callback's stderr would be our socket.
 * So messages pass through a small queue to a thread that shares the program's table. */
#include "libclient/client.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { QUEUE_LENGTH = 16, MESSAGE_SIZE = 256 };

static struct Log {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    profix_log_callback *callback;
    void *data;
    bool has_thread, stopped;
    char queue[QUEUE_LENGTH][MESSAGE_SIZE];
    unsigned written, read;
} state = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

static void *deliver(void *unused) {
    char message[MESSAGE_SIZE];

    pthread_setname_np(pthread_self(), "profix-log");
    pthread_mutex_lock(&state.lock);
    while (!state.stopped) {
        profix_log_callback *callback = state.callback;
        void *data = state.data;

        if (!callback || state.read == state.written) {
            pthread_cond_wait(&state.changed, &state.lock);
            continue;
        }
        memcpy(message, state.queue[state.read++ % QUEUE_LENGTH], sizeof message);
        pthread_mutex_unlock(&state.lock);
        callback(message, data);
        pthread_mutex_lock(&state.lock);
    }
    pthread_mutex_unlock(&state.lock);
    return NULL;
}

/* Messages wait for a callback, so that those from start-up reach it too. */
void pfx_log(const char *format, ...) {
    va_list arguments;

    pthread_mutex_lock(&state.lock);
    if (state.written - state.read == QUEUE_LENGTH)
        state.read++;
    va_start(arguments, format);
    vsnprintf(state.queue[state.written++ % QUEUE_LENGTH], MESSAGE_SIZE, format, arguments);
    va_end(arguments);
    pthread_cond_signal(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

int pfx_log_start(profix_log_callback *callback, void *data) {
    pthread_t thread;
    int result = 0;

    pthread_mutex_lock(&state.lock);
    state.callback = callback;
    state.data = data;
    if (callback && state.stopped) {
        result = -ESRCH;
    } else if (callback && !state.has_thread &&
               (result = pfx_start_thread(&thread, deliver)) == 0) {
        pthread_detach(thread);
        state.has_thread = true;
    }
    pthread_cond_signal(&state.changed);
    pthread_mutex_unlock(&state.lock);
    return result;
}

void pfx_log_stop(void) {
    pthread_mutex_lock(&state.lock);
    state.stopped = true;
    pthread_cond_signal(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

bool pfx_log_has_thread(void) {
    pthread_mutex_lock(&state.lock);
    bool has_thread = state.has_thread && !state.stopped;
    pthread_mutex_unlock(&state.lock);
    return has_thread;
}

void pfx_log_forget(void) {
    state = (struct Log){ .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };
}
