/* libperf hands out no descriptor for the loop to wait on, so these rings are opened directly. */
#include "daemon/sampler/changes.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { RING_PAGES = 1 + 4, EVENTS_PER_WAKE = 256 };

struct PfxChanges {
    GArray *events;
    GPtrArray *rings; /* One for each CPU; the kernel maps inherited events no other way. */
    /* Edge-triggered, because an event whose threads have all ended is readable for ever. */
    int epoll;
    uv_poll_t *poll;
    void (*on_change)(void *data);
    void *data;
};

static size_t ring_bytes(void) {
    return RING_PAGES * sysconf(_SC_PAGESIZE);
}

static void on_readable(uv_poll_t *poll, int status, int events) {
    const PfxChanges *changes = poll->data;
    struct epoll_event ready[EVENTS_PER_WAKE];

    epoll_wait(changes->epoll, ready, EVENTS_PER_WAKE, 0);
    changes->on_change(changes->data);
}

static bool watch(PfxChanges *changes, int fd) {
    return epoll_ctl(changes->epoll, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){ .events = EPOLLIN | EPOLLET }) == 0;
}

/* A ring says only once that it is readable, and the loop uses that up as it starts to watch us. */
static bool wake_once(PfxChanges *changes) {
    int fd = eventfd(1, EFD_CLOEXEC);

    if (fd >= 0)
        g_array_append_val(changes->events, fd);
    return fd >= 0 && watch(changes, fd);
}

static bool watch_on_cpu(PfxChanges *changes, const GArray *threads, int cpu) {
    const struct perf_event_attr event = {
        .size = sizeof event,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .inherit = true,
        .exclude_kernel = true,
        .exclude_hv = true,
        .task = true,
        .mmap = true,
        .watermark = true,
        .wakeup_watermark = 1,
    };
    int ring_owner = -1;

    for (guint i = 0; i < threads->len; i++) {
        int fd = (int)syscall(SYS_perf_event_open, &event, g_array_index(threads, pid_t, i), cpu,
                              -1, PERF_FLAG_FD_CLOEXEC);

        if (fd < 0 && (errno == ESRCH || errno == ENODEV)) /* It has ended, or the CPU is off. */
            continue;
        if (fd < 0)
            return false;
        g_array_append_val(changes->events, fd);
        if (ring_owner < 0) {
            void *ring = mmap(NULL, ring_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

            if (ring == MAP_FAILED)
                return false;
            g_ptr_array_add(changes->rings, ring);
            ring_owner = fd;
        } else if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring_owner) < 0) {
            return false;
        }
        if (!watch(changes, fd))
            return false;
    }
    return true;
}

PfxChanges *pfx_changes_open(const GArray *threads, void (*on_change)(void *data), void *data,
                             GError **error) {
    PfxChanges *changes = g_new(PfxChanges, 1);

    *changes = (PfxChanges){ g_array_new(FALSE, FALSE, sizeof(int)),
                             g_ptr_array_new(),
                             epoll_create1(EPOLL_CLOEXEC),
                             NULL,
                             on_change,
                             data };
    bool ok = changes->epoll >= 0 && wake_once(changes);
    for (int cpu = 0, cpus = (int)sysconf(_SC_NPROCESSORS_CONF); ok && cpu < cpus; cpu++)
        ok = watch_on_cpu(changes, threads, cpu);
    if (!ok) {
        pfx_fail_errno(error, errno, "cannot watch for new processes");
        pfx_changes_free(changes);
        return NULL;
    }
    changes->poll = pfx_poll_new(changes->epoll, on_readable, changes);
    return changes;
}

void pfx_changes_free(PfxChanges *changes) {
    g_clear_pointer(&changes->poll, pfx_handle_close);
    pfx_close(changes->epoll);
    for (guint i = 0; i < changes->rings->len; i++)
        munmap(changes->rings->pdata[i], ring_bytes());
    for (guint i = 0; i < changes->events->len; i++)
        close(g_array_index(changes->events, int, i));
    g_ptr_array_unref(changes->rings);
    g_array_unref(changes->events);
    g_free(changes);
}

/* Records are multiples of eight bytes, so no aligned word of one wraps around. */
static const void *at_position(const struct perf_event_mmap_page *ring, uint64_t position) {
    return (const char *)ring + ring->data_offset + position % ring->data_size;
}

GHashTable *pfx_changes_read(PfxChanges *changes) {
    GHashTable *pids = g_hash_table_new(NULL, NULL);

    for (guint i = 0; i < changes->rings->len; i++) {
        struct perf_event_mmap_page *ring = changes->rings->pdata[i];
        uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);

        for (uint64_t tail = ring->data_tail; tail < head;) {
            const struct perf_event_header *header = at_position(ring, tail);
            const uint32_t *ids =
                at_position(ring, tail + sizeof *header); /* pid, then ppid or tid. */

            if (header->type == PERF_RECORD_MMAP ||
                (header->type == PERF_RECORD_FORK && ids[0] != ids[1]))
                g_hash_table_add(pids, GUINT_TO_POINTER(ids[0]));
            else if (header->type == PERF_RECORD_LOST)
                g_hash_table_add(pids, NULL);
            tail += header->size;
        }
        __atomic_store_n(&ring->data_tail, head, __ATOMIC_RELEASE);
    }
    return pids;
}
