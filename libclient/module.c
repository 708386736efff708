#include "libclient/module.h"

#include "libclient/arch/arch.h"
#include "libclient/patch.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PLACEMENT_STEP = 256 << 10 };

static PfxModule *newest;

typedef struct {
    PfxModule *module;
    PfxModuleAction *action;
    void *data;
    int result;
} Visit;

PfxModule *pfx_module_find(uintptr_t address) {
    PfxModule *module = newest;

    while (module && module->address != address)
        module = module->older;
    return module;
}

static void *bytes_of(const struct dl_phdr_info *object, uint64_t address, size_t size,
                      unsigned flags) {
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uint64_t within = address - segment->p_vaddr;

        if (segment->p_type == PT_LOAD && (segment->p_flags & flags) == flags &&
            within <= segment->p_memsz && size <= segment->p_memsz - within)
            return (void *)(object->dlpi_addr + address);
    }
    return NULL;
}

void *pfx_module_bytes(const PfxModule *module, uint64_t address, size_t size, unsigned flags) {
    return bytes_of(&module->object, address, size, flags);
}

static int compare_sites(const void *left, const void *right) {
    const PfxRoute *a = left, *b = right;

    return (a->site > b->site) - (a->site < b->site);
}

PfxRoute *pfx_module_known_site(const PfxModule *module, uintptr_t site) {
    return module->site_count ? bsearch(&(PfxRoute){ site, 0 }, module->sites, module->site_count,
                                        sizeof(PfxRoute), compare_sites)
                              : NULL;
}

/* The linker may have chosen a copy of the function that was built without the plugin. */
uintptr_t pfx_module_site(const PfxModule *module, uint64_t function) {
    const uint8_t *code = pfx_module_bytes(module, function, pfx_arch_entry_bytes, PF_R | PF_X);
    uintptr_t site = code ? pfx_arch_find_site(code) : 0;

    return site && (pfx_arch_is_untouched(site) || site == module->witness.site ||
                    pfx_module_known_site(module, site))
               ? site
               : 0;
}

static void find_bounds(const struct dl_phdr_info *object, uintptr_t *low, uintptr_t *high) {
    *low = UINTPTR_MAX;
    *high = 0;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;

        if (segment->p_type != PT_LOAD)
            continue;
        *low = start < *low ? start : *low;
        *high = start + segment->p_memsz > *high ? start + segment->p_memsz : *high;
    }
}

static bool is_same(const PfxModule *module, const struct dl_phdr_info *object) {
    const PfxRoute *witness = &module->witness;

    return object->dlpi_addr == module->object.dlpi_addr &&
           bytes_of(object, witness->site - object->dlpi_addr,
                    pfx_arch_after_site(witness->site) - witness->site, PF_R | PF_X) &&
           pfx_arch_aim(witness->site) == witness->target;
}

/* The dynamic linker unmaps nothing during this callback. */
static int visit_object(struct dl_phdr_info *object, size_t size, void *data) {
    Visit *visit = data;
    PfxModule *module = visit->module;
    uintptr_t low, high;

    find_bounds(object, &low, &high);
    if (module->address >= high || (module->address | (uintptr_t)(getpagesize() - 1)) < low)
        return 0;
    if (module->witness.site && !is_same(module, object))
        return 1;
    module->object = *object;
    visit->result = visit->action(module, visit->data);
    if (module->witness.site)
        module->witness.target = pfx_arch_aim(module->witness.site);
    return 1;
}

int pfx_module_hold(PfxModule *module, PfxModuleAction *action, void *data) {
    Visit visit = { module, action, data, -ESTALE };

    if (!module->is_unloaded)
        dl_iterate_phdr(visit_object, &visit);
    module->is_unloaded = visit.result == -ESTALE;
    return visit.result;
}

static int do_nothing(PfxModule *module, void *data) {
    return 0;
}

typedef struct {
    const uint64_t *entries;
    size_t count;
} Candidates;

static int choose_witness(PfxModule *module, void *data) {
    const Candidates *candidates = data;

    for (size_t i = 0; i < candidates->count; i++) {
        uintptr_t site = pfx_module_site(module, candidates->entries[i]);

        if (site) {
            module->witness.site = site;
            return pfx_patch_mark(site);
        }
    }
    return -ENOEXEC;
}

int pfx_module_open(uintptr_t address, const uint64_t *entries, size_t count, PfxModule **module) {
    PfxModule *known = pfx_module_find(address);

    if (known && pfx_module_hold(known, do_nothing, NULL) == 0) {
        *module = known;
        return 0;
    }
    PfxModule *added = calloc(1, sizeof *added);
    if (!added)
        return -ENOMEM;
    *added = (PfxModule){ .older = newest, .address = address };
    int result = pfx_module_hold(added, choose_witness, &(Candidates){ entries, count });
    if (result < 0)
        free(added);
    else
        *module = newest = added;
    return result == -ESTALE ? -ENOEXEC : result; /* Mapped, but not as one of our libraries. */
}

/* Below the module, since the heap and the stack grow above; for one at a low address, as far above
 * as jumps reach. */
int pfx_module_reserve(PfxModule *module, size_t size) {
    uintptr_t low, high;

    if (module->reserved)
        munmap(module->reserved, module->reserved_size);
    module->reserved = NULL;
    find_bounds(&module->object, &low, &high);
    uintptr_t top = low > pfx_arch_reach ? low : low + pfx_arch_reach - PLACEMENT_STEP;
    uintptr_t bottom = low > pfx_arch_reach ? high - pfx_arch_reach : high;

    for (uintptr_t start = (top - size) / PLACEMENT_STEP * PLACEMENT_STEP; start > bottom;
         start -= PLACEMENT_STEP) {
        void *memory =
            mmap((void *)start, size, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);

        if (memory != MAP_FAILED) {
            module->reserved = memory;
            module->reserved_size = size;
            return 0;
        }
    }
    return -ENOMEM;
}
