#include "libclient/client.h"
#include "libclient/image.h"
#include "libclient/measure.h"
#include "libclient/patch.h"

#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_COMMAND_BYTES = 64 << 20, RECONNECT_SECONDS = 2, STOP_CHECK_MS = 1000 };

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t thread;
static bool running;
static atomic_bool stopping;
static sem_t started;
static int start_result;
static int connection = -1; /* In the agent's own descriptor table. */

bool pfx_agent_sleep(uint64_t ns) {
    struct timespec timeout = { (time_t)(ns / 1000000000), (long)(ns % 1000000000) };

    return ppoll(&(struct pollfd){ connection, POLLRDHUP, 0 }, 1, &timeout, NULL) <= 0 &&
           !stopping && !pfx_paused;
}

static int keep(const Pfx__Keep *command) {
    const PfxImage *image = pfx_image_find(command->image);
    int result = image ? pfx_patch_keep(image) : -EINVAL;

    if (result == 0)
        pfx_log("keeping %zu optimised functions", image->entry_count);
    return result;
}

static int obey(const Pfx__Envelope *command, const PfxFds *fds, Pfx__Outcome *outcome) {
    if (command->version != PFX_PROTOCOL_VERSION)
        return -EPROTONOSUPPORT;
    switch (command->body_case) {
    case PFX__ENVELOPE__BODY_RESERVE:
        return pfx_image_reserve(command->reserve, outcome);
    case PFX__ENVELOPE__BODY_IMAGE:
        if (!(command->image->has_quiet_text ? pfx_allows_counting : pfx_allows_optimised))
            return -EPERM;
        return pfx_image_load(command->image, fds, outcome);
    case PFX__ENVELOPE__BODY_BURST:
        return pfx_run_burst(command->burst, outcome);
    case PFX__ENVELOPE__BODY_TRIAL:
        return pfx_run_trial(command->trial, outcome);
    case PFX__ENVELOPE__BODY_KEEP:
        return keep(command->keep);
    default:
        return -EOPNOTSUPP;
    }
}

static int serve_one(void) {
    Pfx__Envelope reply = PFX__ENVELOPE__INIT;
    Pfx__Outcome *outcome;
    ProtobufCMessage *command;
    PfxFds fds;

    if (poll(&(struct pollfd){ connection, POLLIN, 0 }, 1, STOP_CHECK_MS) <= 0)
        return 0;
    int result =
        pfx_wire_receive(connection, &pfx__envelope__descriptor, MAX_COMMAND_BYTES, &command, &fds);
    if (result < 0)
        return result;
    if (((Pfx__Envelope *)command)->body_case == PFX__ENVELOPE__BODY_DETACH) {
        stopping = true;
        outcome = NULL;
    } else if ((outcome = pfx_new_message(&pfx__outcome__descriptor))) {
        result = obey((Pfx__Envelope *)command, &fds, outcome);
        if (result < 0 && !*outcome->error)
            pfx_outcome_fail(outcome, result, "%s", strerrordesc_np(-result));
        if (result < 0)
            pfx_log("%s", outcome->error);
        outcome->marks_progress = pfx_progress > 0;
        reply.version = PFX_PROTOCOL_VERSION;
        reply.body_case = PFX__ENVELOPE__BODY_OUTCOME;
        reply.outcome = outcome;
        result = pfx_wire_send(connection, &reply.base, NULL);
        protobuf_c_message_free_unpacked(&outcome->base, NULL);
    }
    protobuf_c_message_free_unpacked(command, NULL);
    pfx_fds_close(&fds);
    /* After a failure to answer, what the daemon last said (a detach) is still to be read. */
    return !outcome ? -ECONNABORTED : result == -EPIPE ? 0 : result;
}

static void *run(void *unused) {
    /* With an empty table of our own, the program can neither see, inherit, close nor reuse our
     * descriptors, and we hold none of its own open. */
    int result = start_result = close_range(0, ~0U, CLOSE_RANGE_UNSHARE) < 0 ? -errno : 0;

    sem_post(&started);
    pthread_setname_np(pthread_self(), "profix");
    while (result == 0 && !stopping) {
        if ((connection = pfx_say_hello(true)) >= 0) {
            pfx_log("connected to the daemon");
            while (!stopping && serve_one() == 0)
                ;
            close(connection);
            pfx_log("lost the daemon; code that was kept stays in use");
        }
        for (int i = 0; i < RECONNECT_SECONDS && !stopping; i++)
            sleep(1);
    }
    return NULL;
}

int pfx_agent_start(void) {
    int result = 0;

    pthread_mutex_lock(&start_lock);
    if (stopping) {
        result = -ESRCH;
    } else if (!running) {
        pfx_image_prepare();
        sem_init(&started, 0, 0);
        if ((result = pfx_start_thread(&thread, run)) == 0) {
            TEMP_FAILURE_RETRY(sem_wait(&started));
            running = true;
            result = start_result;
        }
    }
    pthread_mutex_unlock(&start_lock);
    return result;
}

/* Joins, because a thread that ends last runs exit(), and ours could not flush the program's files.
 */
void pfx_agent_stop(void) {
    pthread_mutex_lock(&start_lock);
    stopping = true;
    if (running)
        pthread_join(thread, NULL);
    running = false;
    pthread_mutex_unlock(&start_lock);
}

void pfx_agent_forget(void) {
    start_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    running = false;
    stopping = false;
    connection = -1;
}
