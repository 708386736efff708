#include "libclient/client.h"
#include "libclient/patch.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

_Alignas(64) atomic_uint_fast64_t pfx_progress;
_Alignas(64) atomic_bool pfx_paused;

typedef enum { NAMED_AFTER_FILE, NAMED_BY_PROGRAM, NAMED_BY_ENVIRONMENT } NameSource;

/* Read once, since the environment is not safe to read beside other threads. */
static bool enabled;
bool pfx_allows_counting, pfx_allows_optimised;
static PfxSocketPaths socket_paths;

static pthread_mutex_t name_lock = PTHREAD_MUTEX_INITIALIZER;
static char name[PFX_MAX_NAME + 1];
static NameSource name_source;

static void set_name(const char *text, NameSource source) {
    pthread_mutex_lock(&name_lock);
    if (source >= name_source) {
        snprintf(name, sizeof name, "%s", text);
        name_source = source;
    }
    pthread_mutex_unlock(&name_lock);
}

int pfx_say_hello(bool accepts_code) {
    Pfx__Envelope envelope = PFX__ENVELOPE__INIT;
    Pfx__Hello hello = PFX__HELLO__INIT;
    char name_now[sizeof name];
    int connection = pfx_socket_connect_any(&socket_paths), result;

    if (connection < 0)
        return connection;
    pthread_mutex_lock(&name_lock);
    hello.name = memcpy(name_now, name, sizeof name);
    hello.name_is_chosen = name_source != NAMED_AFTER_FILE;
    pthread_mutex_unlock(&name_lock);
    hello.paused = pfx_paused;
    hello.accepts_counting = accepts_code && pfx_allows_counting;
    hello.accepts_optimised = accepts_code && pfx_allows_optimised;
    envelope.version = PFX_PROTOCOL_VERSION;
    envelope.body_case = PFX__ENVELOPE__BODY_HELLO;
    envelope.hello = &hello;
    if ((result = pfx_wire_send(connection, &envelope.base, NULL)) == 0)
        return connection;
    close(connection);
    return result;
}

int pfx_start_thread(pthread_t *thread, void *(*run)(void *)) {
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int result = pthread_create(thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -result;
}

/* Sampling needs no thread and no descriptor here: the daemon follows the process by itself. */
static int announce(void) {
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int connection = pfx_say_hello(false);
    if (connection >= 0)
        close(connection);
    else
        pfx_log("no daemon answers: %s", strerrordesc_np(-connection));
    pthread_setcancelstate(cancel_state, NULL);
    return 0;
}

static int call(int (*action)(void)) {
    int saved_errno = errno, result = enabled ? action() : -EPERM;

    errno = saved_errno;
    return result;
}

int profix_register(const char *new_name) {
    if (!new_name || !*new_name || strlen(new_name) > PFX_MAX_NAME)
        return -EINVAL;
    set_name(new_name, NAMED_BY_PROGRAM);
    return call(announce);
}

static int accept_code(void) {
    return pfx_allows_counting || pfx_allows_optimised ? pfx_agent_start() : announce();
}

int profix_accept_code(void) {
    return call(accept_code);
}

void profix_progress(void) {
    atomic_fetch_add_explicit(&pfx_progress, 1, memory_order_relaxed);
}

int profix_pause(void) {
    pfx_paused = true;
    return call(announce);
}

int profix_resume(void) {
    pfx_paused = false;
    return call(announce);
}

int profix_set_log(profix_log_callback *callback, void *data) {
    int saved_errno = errno, result = enabled ? pfx_log_start(callback, data) : -EPERM;

    errno = saved_errno;
    return result;
}

/* After pthread_exit() in main, the process ends with its last thread. Ours must not be that. */
static void on_main_thread_exit(void *unused) {
    pfx_agent_stop();
    pfx_log_stop();
}

static void after_fork_in_child(void) {
    int saved_errno = errno;

    name_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pfx_memory_forget();
    pfx_agent_forget();
    pfx_log_forget();
    pfx_patch_after_fork_in_child();
    errno = saved_errno;
}

static bool is_set(const char *variable) {
    const char *value = getenv(variable);

    return value && *value && strcmp(value, "0") != 0;
}

static int start(void) {
    const char *chosen = getenv("PROFIX_NAME"), *path = (const char *)getauxval(AT_EXECFN);
    pthread_key_t main_thread;

    socket_paths = pfx_socket_paths();
    pfx_allows_counting = !is_set("PROFIX_NO_BURSTS");
    pfx_allows_optimised = !is_set("PROFIX_NO_JIT");
    if (chosen && *chosen)
        set_name(chosen, NAMED_BY_ENVIRONMENT);
    else
        set_name(path ? basename(path) : program_invocation_short_name, NAMED_AFTER_FILE);
    if (pthread_key_create(&main_thread, on_main_thread_exit) != 0 ||
        pthread_setspecific(main_thread, &enabled) != 0 ||
        pthread_atfork(pfx_patch_before_fork, pfx_patch_after_fork, after_fork_in_child) != 0) {
        enabled = false;
        return -ENOMEM;
    }
    return is_set("PROFIX_JIT") ? accept_code() : announce();
}

__attribute__((constructor)) static void on_load(void) {
    enabled = !getauxval(AT_SECURE) && !is_set("PROFIX_DISABLE");
    call(start);
}
