#include "daemon/server.h"

#include "daemon/import.h"
#include "daemon/intake.h"
#include "daemon/log.h"
#include "daemon/queries.h"
#include "daemon/recorder.h"
#include "daemon/steering.h"
#include "daemon/tuner/tuner.h"
#include "daemon/units.h"
#include "proto/socket.h"

#include <errno.h>
#include <unistd.h>

enum { ACCEPT_PAUSE_MS = 100 };

static bool check_name(const char *name, GError **error) {
    return strlen(name) <= PFX_MAX_NAME ||
           pfx_fail(error, "a name has at most %d bytes", PFX_MAX_NAME);
}

static bool on_hello(PfxConnection *connection, const Pfx__Hello *hello, GError **error) {
    const struct ucred *peer = &connection->peer;
    bool takes_code = hello->accepts_counting || hello->accepts_optimised;
    PfxProcess *process;

    if (!g_hash_table_contains(connection->daemon->processes, &peer->pid))
        pfx_units_look_now(connection->daemon);
    if (!check_name(hello->name, error) ||
        !(process = pfx_follow_process(connection->daemon, peer->pid, peer->uid,
                                       takes_code ? PFX_MAY_TAKE_CODE : 0, error)))
        return false;

    if (process->detached) {
        pfx_connection_signal(connection, PFX__ENVELOPE__BODY_DISMISS);
        return true;
    }
    if (process->owner == peer->uid) /* A user does not choose names in root's profiles. */
        pfx_name_process(process, hello->name,
                         hello->name_is_chosen ? PFX_NAMED_BY_PROGRAM : PFX_NAMED_AFTER_FILE);
    pfx_pause_process(process, hello->paused);
    pfx_refresh_process(process);
    if (*hello->obstacle)
        pfx_note_obstacle(process, hello->obstacle);
    if (takes_code)
        pfx_tuner_start(process, connection, hello);
    return true;
}

static bool may_steer(const PfxConnection *connection, const PfxProcess *process) {
    return connection->peer.uid == 0 || connection->peer.uid == process->owner;
}

static bool on_attach_unit(PfxConnection *connection, const Pfx__Attach *attach, json_t **answer,
                           GError **error) {
    const char *unit = check_name(attach->name, error) && check_name(attach->unit, error)
                           ? pfx_follow_unit(connection->daemon, attach->unit, attach->name,
                                             connection->peer.uid, error)
                           : NULL;

    if (unit)
        *answer = json_pack("{s:o,s:o}", "name", pfx_json_text(attach->name), "unit",
                            pfx_json_text(unit));
    return unit != NULL;
}

static bool on_attach(PfxConnection *connection, const Pfx__Attach *attach, json_t **answer,
                      GError **error) {
    pid_t pid = attach->from_exec ? connection->peer.pid : attach->pid;
    PfxProcess *process = g_hash_table_lookup(connection->daemon->processes, &pid);

    bool starts_afresh = !process || process->detached || attach->from_exec;
    unsigned flags = (starts_afresh ? PFX_OWN_SESSION : 0) |
                     (attach->from_exec ? PFX_FROM_EXEC : 0) |
                     (attach->may_take_code ? PFX_MAY_TAKE_CODE : 0);

    if (!starts_afresh && !may_steer(connection, process))
        return pfx_fail(error, "process %d is being profiled by another user", pid);
    if (!check_name(attach->name, error) ||
        !(process =
              pfx_follow_process(connection->daemon, pid, connection->peer.uid, flags, error)))
        return false;
    pfx_name_process(process, attach->name,
                     attach->name_is_chosen ? PFX_NAMED_BY_OPERATOR : PFX_NAMED_AFTER_COMMAND);
    *answer = json_pack("{s:o,s:i}", "name", pfx_json_text(process->program), "pid", pid);
    return true;
}

typedef struct {
    const PfxConnection *caller;
    pid_t pid;
    const char *name;
} Selection;

static gboolean is_selected(void *pid, void *value, void *data) {
    const PfxProcess *process = value;
    const Selection *selection = data;

    return !process->detached && may_steer(selection->caller, process) &&
           (selection->pid ? selection->pid == process->pid
                           : g_str_equal(selection->name, process->program));
}

static bool on_detach(PfxConnection *connection, const Pfx__Detach *detach, json_t **answer,
                      GError **error) {
    GHashTable *processes = connection->daemon->processes;
    Selection selection = { connection, detach->pid, detach->name };
    g_autoptr(json_t) pids = json_array();
    bool had_units = pfx_unfollow_units(connection->daemon, detach->name, connection->peer.uid);

    pfx_catch_up(connection->daemon);
    if (!g_hash_table_find(processes, is_selected, &selection))
        selection.pid = 0;
    for (PfxProcess *process; (process = g_hash_table_find(processes, is_selected, &selection));) {
        json_array_append_new(pids, json_integer(process->pid));
        pfx_detach_process(process);
    }
    if (json_array_size(pids) == 0 && !had_units)
        return detach->pid ? pfx_fail(error, "you are not profiling process %d", detach->pid)
                           : pfx_fail(error, "no process of '%s' is being profiled", detach->name);
    *answer = json_pack("{s:O}", "pids", pids);
    return true;
}

static void on_message(PfxConnection *connection, Pfx__Envelope *owned) {
    g_autoptr(Pfx__Envelope) envelope = owned;
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) answer = NULL;

    if (!envelope)
        return;
    switch (envelope->body_case) {
    case PFX__ENVELOPE__BODY_HELLO:
        if (on_hello(connection, envelope->hello, &error))
            return;
        if (error->code != ESRCH)
            pfx_daemon_log("%s", error->message);
        pfx_connection_signal(connection, PFX__ENVELOPE__BODY_DISMISS);
        return;
    case PFX__ENVELOPE__BODY_STEER:
        pfx_steer(connection, envelope->steer);
        return;
    case PFX__ENVELOPE__BODY_QUERY:
        pfx_answer_query(connection, envelope->query);
        return;
    case PFX__ENVELOPE__BODY_RECORDING:
        if (!check_name(envelope->recording->name, &error) ||
            !check_name(envelope->recording->binary_name, &error))
            break;
        pfx_import(connection, envelope->recording);
        return;
    case PFX__ENVELOPE__BODY_ATTACH:
        (*envelope->attach->unit ? on_attach_unit : on_attach)(connection, envelope->attach,
                                                               &answer, &error);
        break;
    case PFX__ENVELOPE__BODY_DETACH:
        on_detach(connection, envelope->detach, &answer, &error);
        break;
    default:
        pfx_fail(&error, "the daemon does not know this request");
    }
    if (error)
        pfx_connection_reply_error(connection, error->message);
    else
        pfx_connection_reply_json(connection, answer);
}

static void on_connection(uv_poll_t *poll, int status, int events);

static void accept_again(uv_timer_t *timer) {
    uv_poll_start(timer->data, UV_READABLE, on_connection);
    pfx_handle_close(timer);
}

static void on_connection(uv_poll_t *poll, int status, int events) {
    uv_os_fd_t listener;

    uv_fileno((uv_handle_t *)poll, &listener);
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0) {
        pfx_connection_open(poll->data, fd, on_message);
    } else if (errno == EMFILE || errno == ENFILE) {
        uv_poll_stop(poll);
        uv_timer_start(pfx_timer_new(poll), accept_again, ACCEPT_PAUSE_MS, 0);
    }
}

void pfx_server_start(PfxDaemon *daemon, int listener) {
    pfx_poll_new(listener, on_connection, daemon);
}

/* A socket file outlives a daemon that was killed. */
static void make_room(const char *path) {
    g_autofree char *dir = g_path_get_dirname(path);
    g_auto(PfxFd) other = pfx_socket_connect(path);
    struct stat status;

    g_mkdir_with_parents(dir, 0755);
    if (other == -ECONNREFUSED && lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);
}

int pfx_server_listen(const char *path, GError **error) {
    g_auto(PfxFd) fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address;
    int length = pfx_socket_address(path, &address);
    mode_t mask = umask(0); /* Anyone may connect; what they may do depends on who they are. */

    if (length >= 0 && path[0] != '@')
        make_room(path);
    bool ok = length >= 0 && fd >= 0 && bind(fd, (struct sockaddr *)&address, length) == 0 &&
              listen(fd, SOMAXCONN) == 0;
    int code = length < 0 ? -length : errno;

    umask(mask);
    if (ok)
        return g_steal_fd(&fd);
    pfx_fail_errno(error, code, "cannot listen on %s", path);
    return -1;
}
