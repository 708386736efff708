#include "libclient/debuggers.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct Entry { /* Begins as GDB's jit_code_entry. */
    struct Entry *next, *previous;
    const void *symbol_file;
    uint64_t symbol_file_size;
    const char *perf_map;
} Entry;

enum { INTERFACE_VERSION = 1, REGISTER = 1 };

/* NOLINTBEGIN(bugprone-reserved-identifier): debuggers look for these names. */
static struct {
    uint32_t version, action;
    Entry *relevant, *first;
} descriptor = { .version = INTERFACE_VERSION };

/* The program may have a JIT of its own, so we use ours by names that nothing can interpose. */
__attribute__((noinline)) static void tell_debugger(void) {
    __asm__ volatile("" ::: "memory");
}

extern __typeof__(descriptor) __jit_debug_descriptor __attribute__((alias("descriptor")));
void __jit_debug_register_code(void) __attribute__((alias("tell_debugger")));
/* NOLINTEND(bugprone-reserved-identifier) */

/* Anyone can put a file in /tmp, so only one of the process's own user is written. */
static void append_to_perf_map(const char *lines) {
    char path[64];
    struct stat status;

    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd < 0 || fstat(fd, &status) < 0 || status.st_uid != geteuid() || status.st_nlink != 1 ||
        write(fd, lines, strlen(lines)) < 0)
        pfx_log("cannot write %s", path);
    if (fd >= 0)
        close(fd);
}

void pfx_debuggers_announce(const Pfx__Image *image) {
    const char *perf_map = pfx_settings.writes_perf_map ? image->perf_map : "";
    size_t size = image->symbol_file.len;
    Entry *entry = size ? malloc(sizeof *entry + size + strlen(perf_map) + 1) : NULL;

    if (!entry)
        return;
    *entry = (Entry){ descriptor.first, NULL, memcpy(entry + 1, image->symbol_file.data, size),
                      size, memcpy((char *)(entry + 1) + size, perf_map, strlen(perf_map) + 1) };
    if (entry->next)
        entry->next->previous = entry;
    descriptor.first = descriptor.relevant = entry;
    descriptor.action = REGISTER;
    tell_debugger();
    if (*perf_map)
        append_to_perf_map(perf_map);
}

void pfx_debuggers_announce_inherited(void) {
    for (const Entry *entry = descriptor.first; entry; entry = entry->next)
        if (*entry->perf_map)
            append_to_perf_map(entry->perf_map);
}
