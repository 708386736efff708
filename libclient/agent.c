#include "libclient/confinement.h"
#include "libclient/debuggers.h"
#include "libclient/measure.h"
#include "libclient/patch.h"

#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum { MAX_COMMAND_BYTES = 64 << 20, RECONNECT_MS = 2000 };

/* Most children soon exec or exit. So they wait before they connect, and a program that forks all
 * the time gives a thread to few of them. */
enum { CHILD_DELAY_MS = 500, CHILDREN_AT_ONCE = 64, NS_PER_CHILD = 250000000 };

/* Wakes the agent without a descriptor in the program's table. It is sent to that thread alone,
 * which blocks it and never takes it. */
enum { DOORBELL_SIGNAL = SIGSTKFLT };

static struct Agent {
    pthread_mutex_t start_lock;
    pthread_t thread;
    atomic_bool is_running, is_stopping;
    bool is_child, holds_back_program, waits_for_swaps;
    sem_t started, stopped;
    int start_result;
    unsigned filters;
    int connection, doorbell; /* In the agent's own descriptor table. */
} agent = { .start_lock = PTHREAD_MUTEX_INITIALIZER };

static bool child_gets_agent;
static uint64_t children_paid_until;

bool pfx_agent_is_interrupted(void) {
    return poll(&(struct pollfd){ agent.connection, POLLIN, 0 }, 1, 0) > 0 || agent.is_stopping ||
           pfx_paused;
}

void pfx_agent_stand_still(void) {
    while (!agent.is_stopping)
        sem_wait(&agent.stopped);
}

/* Waits for @fd, which may be -1, or for a call to stop. */
static bool is_readable(int fd, int timeout_ms) {
    struct pollfd waited[] = { { fd, POLLIN, 0 }, { agent.doorbell, POLLIN, 0 } };

    for (bool was_interrupted = true;
         was_interrupted;) { /* A change of user interrupts every thread. */
        was_interrupted = poll(waited, 2, timeout_ms) < 0 && errno == EINTR;
        if (pfx_is_newly_confined())
            pfx_agent_stand_still();
    }
    if (waited[1].revents && !agent.is_stopping) /* The program uses that signal itself. */
        poll(waited, 1, CHILD_DELAY_MS);
    return waited[0].revents;
}

static void let_program_go_on(void) {
    if (agent.holds_back_program)
        sem_post(&agent.started);
    agent.holds_back_program = false;
}

static int answer(const Pfx__Envelope *command, const PfxFds *fds) {
    Pfx__Envelope reply = PFX__ENVELOPE__INIT;

    reply.version = PFX_PROTOCOL_VERSION;
    reply.body_case = PFX__ENVELOPE__BODY_OUTCOME;
    if (!(reply.outcome = pfx_obey(command, fds)))
        return -ENOMEM;
    int result = pfx_wire_send(agent.connection, &reply.base, NULL);
    protobuf_c_message_free_unpacked(&reply.outcome->base, NULL);
    /* What the daemon last said (a dismissal) is still to be read. */
    return result == -EPIPE ? 0 : result;
}

static int serve_one(void) {
    Pfx__Envelope *command;
    PfxFds fds;

    if (!is_readable(agent.connection, -1) || agent.is_stopping)
        return 0;
    int result = pfx_wire_receive(agent.connection, &pfx__envelope__descriptor, MAX_COMMAND_BYTES,
                                  (ProtobufCMessage **)&command, &fds);
    if (result < 0)
        return result;
    if (command->body_case == PFX__ENVELOPE__BODY_DISMISS)
        agent.is_stopping = true;
    else if (command->body_case == PFX__ENVELOPE__BODY_PROCEED)
        let_program_go_on();
    else if (command->body_case != PFX__ENVELOPE__BODY_CANCEL)
        result = answer(command, &fds);
    protobuf_c_message_free_unpacked(&command->base, NULL);
    pfx_fds_close(&fds);
    return result;
}

static int connect_to_daemon(void) {
    Pfx__Hello hello = PFX__HELLO__INIT;
    int result = pfx_image_list(&hello);

    hello.accepts_counting = pfx_settings.allows_counting;
    hello.accepts_optimised = pfx_settings.allows_optimised;
    hello.swap = pfx_settings.swap;
    hello.seccomp_filters = agent.filters;
    if (result == 0)
        result = pfx_say_hello(&hello);
    free(hello.images);
    return result;
}

/* With an empty table of our own, the program can neither see, inherit, close nor reuse our
 * descriptors, and we hold none of its own open. */
static int open_descriptors(void) {
    sigset_t doorbell;

    sigemptyset(&doorbell);
    sigaddset(&doorbell, DOORBELL_SIGNAL);
    if (close_range(0, ~0U, CLOSE_RANGE_UNSHARE) < 0 ||
        (agent.doorbell = signalfd(-1, &doorbell, SFD_CLOEXEC)) < 0)
        return -errno;
    int filters = pfx_watch_confinement();
    agent.filters = filters;
    return filters < 0 ? filters : pfx_patch_open();
}

static void *run(void *unused) {
    pthread_setname_np(pthread_self(), "profix");
    int result = agent.start_result = open_descriptors();

    if (result < 0 || !agent.waits_for_swaps)
        let_program_go_on();
    if (result == 0 && agent.is_child) {
        is_readable(-1, CHILD_DELAY_MS);
        pfx_debuggers_announce_inherited();
    }
    while (result == 0 && !agent.is_stopping) {
        if ((agent.connection = connect_to_daemon()) >= 0) {
            pfx_log("connected to the daemon");
            while (!agent.is_stopping && serve_one() == 0)
                ;
            close(agent.connection);
            pfx_log("lost the daemon; code that was kept stays in use");
        }
        let_program_go_on();
        if (!agent.is_stopping)
            is_readable(-1, RECONNECT_MS);
    }
    return NULL;
}

static int start_thread(bool waits_for_swaps) {
    sem_init(&agent.stopped, 0, 0);
    sem_init(&agent.started, 0, 0);
    agent.holds_back_program = true;
    agent.waits_for_swaps = waits_for_swaps;
    int result = pfx_start_thread(&agent.thread, run);

    if (result < 0)
        return result;
    TEMP_FAILURE_RETRY(sem_wait(&agent.started));
    if (agent.start_result < 0)
        pthread_join(agent.thread, NULL);
    agent.is_running = agent.start_result == 0;
    return agent.start_result;
}

/* Another thread of the program may hold a lock that starting ours in the child would need. */
static bool may_give_child_an_agent(void) {
    if (!agent.is_running || agent.is_stopping)
        return false;
    uint64_t now = pfx_read_clock(CLOCK_MONOTONIC_COARSE);
    if (children_paid_until > now + (uint64_t)CHILDREN_AT_ONCE * NS_PER_CHILD)
        return false;
    children_paid_until = (children_paid_until > now ? children_paid_until : now) + NS_PER_CHILD;
    PfxThreadStatus status = pfx_thread_status();

    return status.filters == agent.filters && status.threads == 2U + pfx_log_has_thread();
}

static void before_fork(void) {
    int saved_errno = errno, cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pfx_patch_before_fork();
    child_gets_agent = may_give_child_an_agent();
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

static void after_fork_in_child(void) {
    int saved_errno = errno;

    pfx_patch_after_fork_in_child();
    agent = (struct Agent){ .start_lock = PTHREAD_MUTEX_INITIALIZER, .is_child = true };
    if (child_gets_agent)
        start_thread(false);
    errno = saved_errno;
}

/* In this order, the program's allocator has set up its own fork handlers, and so has let go of its
 * locks by the time that ours starts a thread. */
static void prepare_process(void) {
    pfx_image_prepare();
    pthread_atfork(before_fork, pfx_patch_after_fork, after_fork_in_child);
}

int pfx_agent_start(bool waits_for_swaps) {
    static pthread_once_t prepared = PTHREAD_ONCE_INIT;
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_once(&prepared, prepare_process);
    pthread_mutex_lock(&agent.start_lock);
    int result = agent.is_stopping ? -ESRCH : agent.is_running ? 0 : start_thread(waits_for_swaps);
    pthread_mutex_unlock(&agent.start_lock);
    pthread_setcancelstate(cancel_state, NULL);
    return result;
}

/* Joins, because a thread that ends last runs exit(), and ours could not flush the program's files.
 */
void pfx_agent_stop(void) {
    pthread_mutex_lock(&agent.start_lock);
    agent.is_stopping = true;
    if (agent.is_running) {
        sem_post(&agent.stopped);
        pthread_kill(agent.thread, DOORBELL_SIGNAL);
        pthread_join(agent.thread, NULL);
    }
    agent.is_running = false;
    pthread_mutex_unlock(&agent.start_lock);
}
