/* Text is written through /proc/self/mem, so no page is ever writable and executable, and none is
 * ever briefly not executable. */
#include "libclient/patch.h"

#include "libclient/arch/arch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Held while code changes, and across fork(), so that a child sees no half-made change. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static PfxRoute *sites; /* Sorted; each with the target that it should have. */
static size_t site_count;
static const PfxImage *kept, *counting;
static int memory =
    -1; /* Open throughout a burst or trial: a privilege drop would bar reopening. */

static int compare_sites(const void *left, const void *right) {
    const PfxRoute *a = left, *b = right;

    return (a->site > b->site) - (a->site < b->site);
}

static PfxRoute *find(uintptr_t site) {
    return site_count
               ? bsearch(&(PfxRoute){ site, 0 }, sites, site_count, sizeof *sites, compare_sites)
               : NULL;
}

bool pfx_patch_knows(uintptr_t site) {
    return find(site) != NULL;
}

int pfx_patch_learn(const PfxImage *image) {
    PfxRoute *grown = calloc(site_count + image->entry_count + 1, sizeof *grown), *old = sites;
    size_t count = 0;

    if (!grown)
        return -ENOMEM;
    for (; count < site_count; count++)
        grown[count] = sites[count];
    for (size_t i = 0; i < image->entry_count; i++) { /* Inserted in place: qsort() allocates. */
        PfxRoute added = { image->entries[i].site, 0 };
        size_t at = count;

        if (find(added.site))
            continue;
        for (count++; at > 0 && grown[at - 1].site > added.site; at--)
            grown[at] = grown[at - 1];
        grown[at] = added;
    }

    pthread_mutex_lock(&lock);
    sites = grown;
    site_count = count;
    pthread_mutex_unlock(&lock);
    free(old);
    return 0;
}

static int barrier(int command) {
    return syscall(SYS_membarrier, command, 0, 0) < 0 ? -errno : 0;
}

/* Each step is complete on every core before the next begins. After a failure every entry is still
 * valid, and leads to old or to new code. */
static int write_sites(void) {
    for (int step = 0; step < pfx_arch_patch_steps; step++) {
        bool wrote = false;
        int result;

        for (size_t i = 0; i < site_count; i++) {
            PfxWrite write = pfx_arch_patch_step(step, sites[i].site, sites[i].target);

            if (write.size == 0)
                continue;
            if (pwrite(memory, write.bytes, write.size, (off_t)write.address) !=
                (ssize_t)write.size)
                return -EIO;
            wrote = true;
        }
        if (wrote && (result = barrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE)) < 0)
            return result;
    }
    return 0;
}

static int route(const PfxImage *image, const PfxImage *trial) {
    for (size_t i = 0; i < site_count; i++)
        sites[i].target = 0;
    for (size_t i = 0; image && i < image->entry_count; i++)
        find(image->entries[i].site)->target = image->entries[i].target;
    for (size_t i = 0; trial && i < trial->unit_count; i++) {
        PfxRoute *unit = find(trial->unit_thunks[i].site);

        if (!unit)
            continue;
        __atomic_store_n(&trial->units[i].target,
                         unit->target ? unit->target : pfx_arch_after_site(unit->site),
                         __ATOMIC_SEQ_CST);
        unit->target = trial->unit_thunks[i].target;
    }
    return write_sites();
}

int pfx_patch_route(const PfxImage *image, const PfxImage *trial) {
    pthread_mutex_lock(&lock);
    int result = route(image, trial);
    pthread_mutex_unlock(&lock);
    return result;
}

static int open_memory(void) {
    int result = barrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE);

    if (result == 0 && (memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC)) < 0)
        result = -errno;
    return result;
}

static int return_to_kept(void) {
    int quieted = counting ? pfx_image_set_counting(counting, false) : 0;
    int routed = memory >= 0 ? route(kept, NULL) : 0;

    if (memory >= 0)
        close(memory);
    memory = -1;
    counting = NULL;
    return quieted < 0 ? quieted : routed;
}

int pfx_patch_begin(void) {
    return open_memory();
}

int pfx_patch_end(void) {
    pthread_mutex_lock(&lock);
    int result = return_to_kept();
    pthread_mutex_unlock(&lock);
    return result;
}

int pfx_patch_count(const PfxImage *image) {
    pthread_mutex_lock(&lock);
    counting = image;
    int result = pfx_image_set_counting(image, true);
    pthread_mutex_unlock(&lock);
    return result;
}

int pfx_patch_keep(const PfxImage *image) {
    int result = pfx_patch_begin();

    if (result < 0)
        return result;
    kept = image;
    return pfx_patch_end();
}

void pfx_patch_before_fork(void) {
    pthread_mutex_lock(&lock);
}

void pfx_patch_after_fork(void) {
    pthread_mutex_unlock(&lock);
}

/* The child has no agent to end what the parent's had begun, and not its descriptor either. */
void pfx_patch_after_fork_in_child(void) {
    if (memory >= 0) {
        memory = -1;
        open_memory();
        return_to_kept();
    }
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
