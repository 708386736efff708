#include "ctl/daemon.h"

#include "common/paths.h"
#include "proto/socket.h"

#include <errno.h>
#include <unistd.h>

/* A private daemon may leave just as we arrive, and the next must wait for its address. */
enum { ATTEMPTS = 100, RETRY_US = 20000 };

void pfx_answer_clear(PfxAnswer *answer) {
    pfx_message_free(answer->envelope);
    json_decref(answer->json);
    g_free(answer->private_socket);
}

/* GLib forks twice, so the daemon is no child of a command that we go on to run. */
static bool start_private_daemon(GError **error) {
    g_autofree char *path = pfx_program_path("profixd"), *state_dir = pfx_state_dir();
    g_auto(GStrv) environment =
        g_environ_setenv(g_get_environ(), "PROFIX_STATE_DIR", state_dir, TRUE);
    g_auto(PfxFd) complaints = -1;
    char complaint[1024] = "";

    if (!g_spawn_async_with_pipes("/", (char *[]){ path, "--private", NULL }, environment,
                                  G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL, NULL, NULL,
                                  &complaints, error))
        return false;
    return TEMP_FAILURE_RETRY(read(complaints, complaint, sizeof complaint - 1)) <= 0 ||
           pfx_fail(error, "%s", g_strchomp(complaint));
}

static int exchange(int connection, const Pfx__Envelope *request, const PfxFds *files,
                    PfxAnswer *answer) {
    g_auto(PfxFd) fd = connection;
    int result = fd < 0 ? fd : pfx_wire_send(fd, &request->base, files);

    return result < 0 ? result
                      : pfx_wire_receive(fd, &pfx__envelope__descriptor, SIZE_MAX,
                                         (ProtobufCMessage **)&answer->envelope, NULL);
}

static bool is_absent(int result) {
    return result == -ENOENT || result == -ECONNREFUSED;
}

static bool ask_private_daemon(const Pfx__Envelope *request, const PfxFds *files, PfxAnswer *answer,
                               GError **error) {
    int result = 0;

    answer->private_socket = pfx_private_socket();
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        result = exchange(pfx_socket_connect(answer->private_socket), request, files, answer);
        if (!is_absent(result) && result != -ECONNRESET && result != -EPIPE)
            break;
        if (attempt > 0)
            g_usleep(RETRY_US);
        if (!start_private_daemon(error))
            return false;
    }
    return result == 0 || pfx_fail_errno(error, -result, "cannot talk to a private daemon");
}

/* A private daemon that was there before profixd keeps its processes until they end. */
static bool is_for_living_private_daemon(const Pfx__Envelope *request, PfxAnswer *answer) {
    bool names_a_process =
        request->body_case == PFX__ENVELOPE__BODY_DETACH ||
        (request->body_case == PFX__ENVELOPE__BODY_ATTACH && !request->attach->from_exec);
    g_autofree char *path = pfx_private_socket();

    if (names_a_process && exchange(pfx_socket_connect(path), request, NULL, answer) == 0 &&
        answer->envelope->body_case == PFX__ENVELOPE__BODY_REPLY &&
        !*answer->envelope->reply->error)
        return true;
    g_clear_pointer(&answer->envelope, pfx_message_free);
    return false;
}

/* Both daemons read the store, but only one that is told acts at once. */
static void tell_living_private_daemon(const Pfx__Envelope *request) {
    g_autofree char *path = pfx_private_socket();
    g_auto(PfxAnswer) answer = { 0 };

    exchange(pfx_socket_connect(path), request, NULL, &answer);
}

bool pfx_ask(Pfx__Envelope__BodyCase kind, void *request, PfxAnswer *answer, GError **error) {
    return pfx_ask_with_files(kind, request, NULL, answer, error);
}

bool pfx_ask_with_files(Pfx__Envelope__BodyCase kind, void *request, const PfxFds *files,
                        PfxAnswer *answer, GError **error) {
    Pfx__Envelope envelope = PFX__ENVELOPE__INIT;
    PfxSocketPaths paths = pfx_socket_paths();

    envelope.version = PFX_PROTOCOL_VERSION;
    envelope.body_case = kind;
    envelope.query = request; /* The bodies are a union of pointers. */
    int result = is_for_living_private_daemon(&envelope, answer)
                     ? 0
                     : exchange(pfx_socket_connect_any(&paths), &envelope, files, answer);

    if (result == -EPERM)
        return pfx_fail(error, "the daemon at %s is another user's", paths.own);
    if (result < 0 && !is_absent(result))
        return pfx_fail_errno(error, -result, "cannot talk to the daemon at %s", paths.own);
    if (result < 0 && !ask_private_daemon(&envelope, files, answer, error))
        return false;
    if (result == 0 && kind == PFX__ENVELOPE__BODY_STEER)
        tell_living_private_daemon(&envelope);

    const Pfx__Reply *reply =
        answer->envelope->body_case == PFX__ENVELOPE__BODY_REPLY ? answer->envelope->reply : NULL;
    if (reply && *reply->error)
        return pfx_fail(error, "%s", reply->error);
    return (reply && (answer->json = json_loads(reply->json, 0, NULL))) ||
           pfx_fail(error, "the daemon's answer is malformed");
}

void pfx_print_json(const json_t *json) {
    json_dumpf(json, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    putchar('\n');
}

double pfx_json_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

const char *pfx_json_string(const json_t *object, const char *key) {
    const char *value = json_string_value(json_object_get(object, key));

    return value ? value : "";
}

char *pfx_json_printable(const json_t *object, const char *key) {
    return pfx_printable(pfx_json_string(object, key));
}
