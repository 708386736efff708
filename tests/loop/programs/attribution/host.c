/* usage: host SCENARIO CPU_MS [PATH...]. Does that much work in a way that misleads profilers. */
#include "work.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void other_work_for(int cpu_ms) __attribute__((weak));

static int cpu_ms;
static char **paths;

static void check(int is_fine, const char *what) {
    if (!is_fine) {
        perror(what);
        exit(1);
    }
}

static void plain(void) {
    work_for(cpu_ms);
    if (other_work_for)
        other_work_for(cpu_ms / 3);
}

static void when_told(void) {
    puts("ready");
    fflush(stdout);
    getchar();
    plain();
}

static void *work_in_library(const char *path, int library_cpu_ms) {
    void *library = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);

    check(library != NULL, path);
    void (*function)(int) = dlsym(library, "work_for");
    function(library_cpu_ms);
    dlclose(library);
    return function;
}

static void reloads(void) {
    void *first = work_in_library(paths[0], cpu_ms);

    check(work_in_library(paths[1], cpu_ms / 3) == first, "not at the same address");
}

static void *work_later(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    usleep(100000);
    work_in_library(paths[0], cpu_ms);
    return NULL;
}

static void main_leaves(void) {
    pthread_t thread;

    usleep(100000);
    pthread_create(&thread, NULL, work_later, (void *)pthread_self());
    pthread_exit(NULL);
}

static void orphans(void) {
    for (int workers = 1; fork() != 0; workers++)
        if (workers == 2)
            _exit(0);
    usleep(100000);
    work_for(cpu_ms / 2);
}

static void jailed(void) {
    check(chroot(paths[0]) == 0 && chdir("/") == 0, "chroot");
    work_in_library(paths[1], cpu_ms);
}

/* As libhugetlbfs and its like do, whether or not this kernel then has huge pages to give. */
static int remap_text(struct dl_phdr_info *program, size_t size, void *unused) {
    for (int i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *text = &program->dlpi_phdr[i];
        uintptr_t start = (program->dlpi_addr + text->p_vaddr) & -(uintptr_t)getpagesize();
        size_t length = program->dlpi_addr + text->p_vaddr + text->p_memsz - start;

        if (text->p_type != PT_LOAD || !(text->p_flags & PF_X))
            continue;
        void *copy = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(copy, length, MADV_HUGEPAGE);
        memcpy(copy, (void *)start, length);
        check(mprotect(copy, length, PROT_READ | PROT_EXEC) == 0 &&
                  mremap(copy, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED,
              "remap");
    }
    return 1;
}

static void remapped(void) {
    dl_iterate_phdr(remap_text, NULL);
    when_told();
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        { "plain", plain },       { "when-told", when_told }, { "reloads", reloads },
        { "orphans", orphans },   { "jailed", jailed },       { "main-leaves", main_leaves },
        { "remapped", remapped },
    };

    cpu_ms = atoi(argv[2]);
    paths = argv + 3;
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    return 2;
}
