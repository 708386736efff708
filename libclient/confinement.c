#include "libclient/confinement.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

enum { GET_MDWE = 66 /* PR_GET_MDWE, Linux 6.3 */, STATUS_BYTES = 8192 };

static int watched = -1; /* In the agent's own descriptor table. */
static unsigned filters_at_start;

static unsigned field(const char *status, const char *label) {
    const char *at = strstr(status, label);

    return at ? strtoul(at + strlen(label), NULL, 10) : 0;
}

static PfxThreadStatus parse(char *text, ssize_t size) {
    text[size > 0 ? size : 0] = '\0';
    return (PfxThreadStatus){ field(text, "\nSeccomp_filters:"), field(text, "\nThreads:") };
}

static PfxThreadStatus status_at(const char *path) {
    char text[STATUS_BYTES];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd >= 0 ? read(fd, text, sizeof text - 1) : 0;

    if (fd >= 0)
        close(fd);
    return parse(text, size);
}

PfxThreadStatus pfx_thread_status(void) {
    return status_at("/proc/thread-self/status");
}

bool pfx_is_filtered(void) {
    unsigned filters = pfx_thread_status().filters;

    return filters > 0 && filters > status_at("/proc/1/status").filters;
}

bool pfx_forbids_new_code(void) {
    return prctl(GET_MDWE, 0, 0, 0, 0) > 0;
}

static int find_program_strings(struct dl_phdr_info *program, size_t size, void *data) {
    struct iovec *strings = data;

    for (size_t i = 0; i < program->dlpi_phnum; i++) {
        if (program->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        for (const ElfW(Dyn) *it = (void *)(program->dlpi_addr + program->dlpi_phdr[i].p_vaddr);
             it->d_tag != DT_NULL; it++) {
            uintptr_t address = it->d_un.d_ptr; /* Relocated, unless the table is read-only. */

            if (it->d_tag == DT_STRTAB)
                strings->iov_base =
                    (void *)(address < program->dlpi_addr ? program->dlpi_addr + address : address);
            else if (it->d_tag == DT_STRSZ)
                strings->iov_len = it->d_un.d_val;
        }
    }
    return 1;
}

const char *pfx_obstacle_to_thread(void) {
    static const char namespaces[] =
        "it may enter a namespace, which a second thread would prevent";
    static const char privileges[] =
        "it may limit its privileges, which a second thread would keep";
    static const struct {
        const char *import, *reason;
    } risks[] = {
        { "unshare", namespaces },      { "setns", namespaces },
        { "capset", privileges },       { "cap_set_proc", privileges },
        { "capng_apply", privileges },  { "capng_change_id", privileges },
        { "seccomp_load", privileges },
    };
    struct iovec strings = { "", 0 };

    dl_iterate_phdr(find_program_strings, &strings);
    for (size_t i = 0; i < sizeof risks / sizeof *risks; i++)
        if (memmem(strings.iov_base, strings.iov_len, risks[i].import, strlen(risks[i].import) + 1))
            return risks[i].reason;
    return NULL;
}

/* The descriptor is kept at the file's start, so that the first call after a wait is read(). */
static unsigned read_watched(void) {
    char text[STATUS_BYTES];
    unsigned filters = parse(text, read(watched, text, sizeof text - 1)).filters;

    if (filters <= filters_at_start)
        lseek(watched, 0, SEEK_SET);
    return filters;
}

int pfx_watch_confinement(void) {
    if ((watched = open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC)) < 0)
        return -errno;
    filters_at_start = ~0U;
    return (int)(filters_at_start = read_watched());
}

bool pfx_is_newly_confined(void) {
    return read_watched() > filters_at_start;
}

/* Even ending a thread takes calls that a filter may forbid; waiting on a futex rarely does. */
void pfx_stand_still(void) {
    sem_t never;

    sem_init(&never, 0, 0);
    for (;;)
        sem_wait(&never);
}
