#include "libclient/confinement.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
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

/* @names ends with NULL. A linker may have merged a name into the end of a longer one. */
static bool imports_any(const struct iovec *strings, const char *const *names) {
    for (; *names; names++)
        if (memmem(strings->iov_base, strings->iov_len, *names, strlen(*names) + 1))
            return true;
    return false;
}

const char *pfx_obstacle_in_imports(void) {
    struct iovec strings = { "", 0 };

#define IMPORTS(...) imports_any(&strings, (const char *const[]){ __VA_ARGS__, NULL })
    dl_iterate_phdr(find_program_strings, &strings);
    if (IMPORTS("unshare", "setns"))
        return "it may enter a namespace, which a second thread would prevent";
    if (IMPORTS("capset", "cap_set_proc", "capng_apply", "capng_change_id", "seccomp_load"))
        return "it may limit its privileges, which a second thread would keep";
    /* Once any code is registered, libgcc takes a lock for each frame that it unwinds. */
    if (IMPORTS("backtrace", "_Unwind_Backtrace") && IMPORTS("setitimer", "timer_create") &&
        IMPORTS("__cxa_throw", "__gxx_personality_v0"))
        return "it may take a backtrace in a timer's signal during a throw, which would deadlock";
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
