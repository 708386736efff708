#include "libclient/client.h"
#include "libclient/confinement.h"

#include <dlfcn.h>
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
PfxSettings pfx_settings;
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

int pfx_say_hello(Pfx__Hello *hello) {
    Pfx__Envelope envelope = PFX__ENVELOPE__INIT;
    Pfx__Hello named = *hello;
    char name_now[sizeof name];
    int connection = pfx_socket_connect_any(&socket_paths), result;

    if (connection < 0)
        return connection;
    pthread_mutex_lock(&name_lock);
    named.name = memcpy(name_now, name, sizeof name);
    named.name_is_chosen = name_source != NAMED_AFTER_FILE;
    pthread_mutex_unlock(&name_lock);
    named.paused = pfx_paused;
    envelope.version = PFX_PROTOCOL_VERSION;
    envelope.body_case = PFX__ENVELOPE__BODY_HELLO;
    envelope.hello = &named;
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
static int announce_with(const char *obstacle) {
    Pfx__Hello hello = PFX__HELLO__INIT;
    int cancel_state;

    hello.obstacle = (char *)obstacle;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int connection = pfx_say_hello(&hello);
    if (connection >= 0)
        close(connection);
    else
        pfx_log("no daemon answers: %s", strerrordesc_np(-connection));
    pthread_setcancelstate(cancel_state, NULL);
    return 0;
}

static int announce(void) {
    return announce_with("");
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

static int accept_code_and(bool waits_for_swaps) {
    if (!pfx_settings.allows_counting && !pfx_settings.allows_optimised)
        return announce();
    if (pfx_is_filtered())
        return announce_with(PFX_FILTERED);
    if (pfx_forbids_new_code())
        return announce_with("it forbids new executable memory");
    int result = pfx_agent_start(waits_for_swaps);
    if (result < 0 && result != -ESRCH)
        announce_with("it cannot start a thread or open its own memory");
    return result;
}

static int accept_code(void) {
    return accept_code_and(false);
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
    name_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pfx_memory_forget();
    pfx_log_forget();
}

static bool is_set(const char *variable) {
    const char *value = getenv(variable);

    return value && *value && strcmp(value, "0") != 0;
}

static Pfx__Swap chosen_swap(void) {
    static const char *const names[] = { PFX_SWAP_NAMES };
    const char *value = getenv("PROFIX_SWAP");

    for (size_t i = 0; value && i < sizeof names / sizeof *names; i++)
        if (strcasecmp(value, names[i]) == 0)
            return i;
    return PFX__SWAP__SWAP_NONE;
}

/* Then the dynamic linker holds a lock that the agent needs. It makes a library's names global only
 * after the constructors have run. */
static bool is_in_dlopen(void) {
    bool is_global = dlsym(dlopen(NULL, RTLD_LAZY), "profix_progress") != NULL;

    dlerror();
    return !is_global;
}

static int start(void) {
    const char *chosen = getenv("PROFIX_NAME"), *path = (const char *)getauxval(AT_EXECFN);
    pthread_key_t main_thread;

    socket_paths = pfx_socket_paths();
    pfx_settings = (PfxSettings){ !is_set("PROFIX_NO_BURSTS"), !is_set("PROFIX_NO_JIT"),
                                  is_set("PROFIX_PERF_MAP"), chosen_swap() };
    if (chosen && *chosen)
        set_name(chosen, NAMED_BY_ENVIRONMENT);
    else
        set_name(path ? basename(path) : program_invocation_short_name, NAMED_AFTER_FILE);
    if (pthread_key_create(&main_thread, on_main_thread_exit) != 0 ||
        pthread_setspecific(main_thread, &enabled) != 0 ||
        pthread_atfork(NULL, NULL, after_fork_in_child) != 0) {
        enabled = false;
        return -ENOMEM;
    }
    /* A filter may forbid even a socket, and what profixctl runs is sampled without one. */
    if (is_set("PROFIX_FOLLOWED") && pfx_is_filtered())
        return 0;
    if (!is_set("PROFIX_JIT"))
        return announce();
    const char *obstacle = pfx_obstacle_in_imports();
    return obstacle ? announce_with(obstacle)
                    : accept_code_and(pfx_settings.swap != PFX__SWAP__SWAP_NONE && !is_in_dlopen());
}

__attribute__((constructor)) static void on_load(void) {
    enabled = !getauxval(AT_SECURE) && !is_set("PROFIX_DISABLE");
    call(start);
}
