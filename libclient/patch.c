/* Text is written through /proc/self/mem, so no page is ever writable and executable, and none is
 * ever briefly not executable. */
#include "libclient/patch.h"

#include "libclient/arch/arch.h"
#include "libclient/confinement.h"
#include "libclient/measure.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NS_PER_S = 1000000000, FORK_PATIENCE_NS = NS_PER_S };

static struct Patcher {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int memory;
    PfxDetour detour; /* Its module is NULL if there is none. */
    bool is_suspended;
    unsigned waiting_forks;
} state = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

void pfx_patch_lock(void) {
    pthread_mutex_lock(&state.lock);
}

void pfx_patch_unlock(void) {
    pthread_mutex_unlock(&state.lock);
}

static int barrier(int command) {
    return syscall(SYS_membarrier, command, 0, 0) < 0 ? -errno : 0;
}

int pfx_patch_open(void) {
    return (state.memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC)) < 0 ? -errno : 0;
}

int pfx_patch_learn(const PfxImage *image) {
    PfxModule *module = image->module;
    PfxRoute *grown = calloc(module->site_count + image->entry_count + 1, sizeof *grown);
    size_t count = 0;

    if (!grown)
        return -ENOMEM;
    for (; count < module->site_count; count++)
        grown[count] = module->sites[count];
    for (size_t i = 0; i < image->entry_count; i++) { /* Inserted in place: qsort() allocates. */
        PfxRoute added = { image->entries[i].site, 0 };
        size_t at = count;

        if (pfx_module_known_site(module, added.site))
            continue;
        for (count++; at > 0 && grown[at - 1].site > added.site; at--)
            grown[at] = grown[at - 1];
        grown[at] = added;
    }
    free(module->sites);
    module->sites = grown;
    module->site_count = count;
    return barrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE);
}

/* Returns whether it wrote, or a negative errno. */
static int take_step(int step, uintptr_t site, uintptr_t target) {
    PfxWrite write = pfx_arch_patch_step(step, site, target);

    if (write.size > 0 &&
        pwrite(state.memory, write.bytes, write.size, (off_t)write.address) != (ssize_t)write.size)
        return -EIO;
    return write.size > 0;
}

int pfx_patch_mark(uintptr_t site) {
    return take_step(pfx_arch_aiming_step, site, site) < 0 ? -EIO : 0;
}

/* Each step is complete on every core before the next begins. After a failure every entry is still
 * valid, and leads to old or to new code. */
static int write_sites(const PfxModule *module) {
    for (int step = 0; step < pfx_arch_patch_steps; step++) {
        bool wrote = false;
        int result;

        for (size_t i = 0; i < module->site_count; i++) {
            if ((result = take_step(step, module->sites[i].site, module->sites[i].target)) < 0)
                return result;
            wrote |= result;
        }
        if (wrote && (result = barrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE)) < 0)
            return result;
    }
    return 0;
}

static int route(PfxModule *module, void *data) {
    const PfxImage *image = ((PfxDetour *)data)->image, *trial = ((PfxDetour *)data)->trial;

    for (size_t i = 0; i < module->site_count; i++)
        module->sites[i].target = 0;
    for (size_t i = 0; image && i < image->entry_count; i++)
        pfx_module_known_site(module, image->entries[i].site)->target = image->entries[i].target;
    for (size_t i = 0; trial && i < trial->unit_count; i++) {
        PfxRoute *unit = pfx_module_known_site(module, trial->unit_thunks[i].site);

        if (!unit)
            continue;
        __atomic_store_n(&trial->units[i].target,
                         unit->target ? unit->target : pfx_arch_after_site(unit->site),
                         __ATOMIC_SEQ_CST);
        unit->target = trial->unit_thunks[i].target;
    }
    return write_sites(module);
}

static int change(const PfxDetour *from, PfxDetour to) {
    int quieted = from->is_counting ? pfx_image_set_counting(from->image, false) : 0;

    if (to.image)
        pfx_image_arm_escapes(to.image, false);
    int result = pfx_module_hold(to.module, route, &to);
    if (from->image && from->image != to.image)
        pfx_image_arm_escapes(from->image, from->image->is_rescued);
    if (result == 0 && to.is_counting)
        result = pfx_image_set_counting(to.image, true);
    return quieted < 0 ? quieted : result;
}

static PfxDetour way_to_kept(PfxModule *module) {
    return (PfxDetour){ module, module->kept, NULL, module->kept && module->kept->quiet_text };
}

int pfx_patch_keep(PfxModule *module, const PfxImage *image) {
    PfxDetour before = way_to_kept(module);

    module->kept = image;
    return change(&before, way_to_kept(module));
}

int pfx_patch_detour(const PfxDetour *detour) {
    PfxDetour before =
        state.detour.module && !state.is_suspended ? state.detour : way_to_kept(detour->module);

    state.detour = *detour;
    state.is_suspended = false;
    return change(&before, *detour);
}

static int suspend_detour(void) {
    int result = state.detour.module && !state.is_suspended
                     ? change(&state.detour, way_to_kept(state.detour.module))
                     : 0;

    state.is_suspended = true;
    pthread_cond_broadcast(&state.changed);
    return result;
}

int pfx_patch_end_detour(void) {
    int result = suspend_detour();

    state.detour.module = NULL;
    return result;
}

static bool wait_until(uint64_t deadline) {
    struct timespec time = { (time_t)(deadline / NS_PER_S), (long)(deadline % NS_PER_S) };

    return pthread_cond_clockwait(&state.changed, &state.lock, CLOCK_MONOTONIC, &time) == 0;
}

int pfx_patch_sleep(uint64_t ns) {
    uint64_t deadline = pfx_read_clock(CLOCK_MONOTONIC) + ns;
    int result = 0;

    for (bool is_early = true; is_early && result == 0;) {
        if (state.waiting_forks > 0)
            result = suspend_detour();
        else if (state.detour.module && state.is_suspended)
            result = pfx_patch_detour(&state.detour);
        is_early = wait_until(deadline);
        if (pfx_is_newly_confined()) {
            state.detour.module = NULL; /* No fork may wait for us. */
            pfx_patch_unlock();
            pfx_agent_stand_still();
            pfx_patch_lock();
            return -ECANCELED;
        }
    }
    return result;
}

void pfx_patch_before_fork(void) {
    pfx_patch_lock();
    state.waiting_forks++;
    if (state.detour.module && !state.is_suspended) {
        uint64_t deadline = pfx_read_clock(CLOCK_MONOTONIC) + FORK_PATIENCE_NS;

        pthread_cond_broadcast(&state.changed);
        while (state.detour.module && !state.is_suspended && wait_until(deadline))
            ;
    }
}

void pfx_patch_after_fork(void) {
    state.waiting_forks--;
    pthread_cond_broadcast(&state.changed);
    pfx_patch_unlock();
}

void pfx_patch_after_fork_in_child(void) {
    state = (struct Patcher){ PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .memory = -1 };
}
