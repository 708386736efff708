#include "common/paths.h"
#include "daemon/inspector.h"
#include "daemon/intake.h"
#include "daemon/recorder.h"
#include "daemon/server.h"
#include "daemon/workers.h"
#include "proto/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <sys/resource.h>
#include <unistd.h>

enum { FIRST_CLIENT_WAIT_MS = 5000 };

static PfxDaemon state;
static bool had_client, is_stopping;

static void on_signal(uv_signal_t *handle, int signal) {
    is_stopping = true;
}

static bool is_idle(void) {
    had_client |= state.connections > 0;
    if (state.sessions->len == 0)
        pfx_recorder_flush(state.recorder);
    return had_client && state.connections == 0 && state.sessions->len == 0 &&
           state.units->len == 0 && !uv_is_active((uv_handle_t *)state.grace) &&
           pfx_inspector_is_idle(state.inspector) && pfx_recorder_is_idle(state.recorder);
}

static void give_up_waiting(uv_timer_t *timer) {
    had_client = true;
}

/* profixctl reads our stderr to its end, to learn of failure or that we are ready. */
static void become_private(void) {
    g_auto(PfxFd) null = open("/dev/null", O_WRONLY);

    setsid();
    if (null < 0 || dup2(null, STDERR_FILENO) < 0)
        close(STDERR_FILENO);
    uv_timer_start(pfx_timer_new(NULL), give_up_waiting, FIRST_CLIENT_WAIT_MS, 0);
}

static void prepare_process(void) {
    static const int stop_signals[] = { SIGINT, SIGTERM, SIGHUP };
    static uv_signal_t handles[G_N_ELEMENTS(stop_signals)];
    struct rlimit files;
    sigset_t none;

    umask(077);
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) /* Each thread and mapped file takes one. */
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    for (size_t i = 0; i < G_N_ELEMENTS(stop_signals); i++) {
        uv_signal_init(uv_default_loop(), &handles[i]);
        uv_signal_start(&handles[i], on_signal, stop_signals[i]);
    }
}

static bool serve(bool is_private, GError **error) {
    g_autofree char *state_dir = pfx_state_dir();
    g_autofree char *path = is_private ? pfx_private_socket() : g_strdup(pfx_socket_paths().own);

    prepare_process();
    g_auto(PfxFd) listener = pfx_server_listen(path, error);
    if (listener < 0 && is_private && (*error)->code == EADDRINUSE)
        return true; /* Another profixctl was first. */
    if (listener < 0)
        return false;

    state = (PfxDaemon){ .recorder = pfx_recorder_new(state_dir, error),
                         .workers = pfx_workers_new(),
                         .inspector = pfx_inspector_new(),
                         .sessions = g_ptr_array_new(),
                         .pools = g_ptr_array_new(),
                         .units = g_ptr_array_new(),
                         .grace = pfx_timer_new(NULL),
                         .processes = g_hash_table_new(g_int_hash, g_int_equal) };
    if (state.recorder) {
        pfx_server_start(&state, listener);
        if (is_private)
            become_private();
        else
            g_printerr("profixd: listening on %s, storing in %s\n", path, state_dir);
        /* Not uv_stop(): the loop would poll once more, and might take on a process to abandon. */
        while (!is_stopping && !(is_private && is_idle()))
            uv_run(uv_default_loop(), UV_RUN_ONCE);
    }
    if (path[0] != '@') /* While we still listen, the file cannot be a successor's. */
        unlink(path);
    shutdown(listener, SHUT_RDWR);
    if (state.recorder) {
        pfx_catch_up(&state);
        pfx_recorder_finish(state.recorder);
    }
    return state.recorder != NULL;
}

int main(int argc, char **argv) {
    gboolean is_private = FALSE, version = FALSE;
    const GOptionEntry entries[] = {
        { "private", 0, 0, G_OPTION_ARG_NONE, &is_private, "Serve profixctl, and leave when idle",
          NULL },
        { "version", 0, 0, G_OPTION_ARG_NONE, &version, "Print the version", NULL },
        { 0 },
    };
    g_autoptr(GOptionContext) options = g_option_context_new(NULL);
    g_autoptr(GError) error = NULL;

    setlocale(LC_CTYPE, "");
    g_option_context_set_summary(
        options, "Samples and optimises registered processes. Stays in the foreground.\n"
                 "PROFIX_SOCKET and PROFIX_STATE_DIR say where to listen and to store.");
    g_option_context_add_main_entries(options, entries, NULL);
    if (g_option_context_parse(options, &argc, &argv, &error) && argc > 1)
        pfx_fail(&error, "unexpected argument '%s'", argv[1]);
    if (!error && version)
        g_print("profixd %s\n", PFX_VERSION);
    else if (error || !serve(is_private, &error)) {
        g_printerr("profixd: %s\n", error->message);
        return 1;
    }
    return 0;
}
