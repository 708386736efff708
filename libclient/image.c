#include "libclient/image.h"

#include "libclient/arch/arch.h"
#include "libclient/patch.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ERROR_BYTES = 512 };
enum { ARENA_BYTES = 128 << 20, GET_MDWE = 66 /* PR_GET_MDWE, Linux 6.3 */ };

typedef void RegisterFrames(const void *eh_frame, void *state);

static struct dl_phdr_info program;
static uint8_t *arena;
static size_t arena_used, reserved_size;
static PfxImage *newest;
static void *libgcc;

void *pfx_new_message(const ProtobufCMessageDescriptor *type) {
    void *message = malloc(type->sizeof_message);

    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

int pfx_outcome_fail(Pfx__Outcome *outcome, int code, const char *format, ...) {
    va_list arguments;

    char *text = malloc(ERROR_BYTES);

    if (!text)
        return code;
    va_start(arguments, format);
    vsnprintf(text, ERROR_BYTES, format, arguments);
    va_end(arguments);
    outcome->error = text;
    return code;
}

static int take_first_object(struct dl_phdr_info *object, size_t size, void *unused) {
    program = *object;
    return 1;
}

/* Returns @size bytes at a link address of the executable, if a segment with @flags has them. */
static void *in_program(uint64_t address, size_t size, unsigned flags) {
    for (size_t i = 0; i < program.dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program.dlpi_phdr[i];
        uint64_t within = address - segment->p_vaddr;

        if (segment->p_type == PT_LOAD && (segment->p_flags & flags) == flags &&
            within <= segment->p_memsz && size <= segment->p_memsz - within)
            return (void *)(program.dlpi_addr + address);
    }
    return NULL;
}

/* Every byte of the arena must be within a direct jump of every byte of the executable. Below it
 * is best, as the heap grows above. */
static int map_arena(void) {
    uintptr_t low = UINTPTR_MAX, high = 0;

    dl_iterate_phdr(take_first_object, NULL);
    for (size_t i = 0; i < program.dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program.dlpi_phdr[i];
        uintptr_t start = program.dlpi_addr + segment->p_vaddr;

        if (segment->p_type != PT_LOAD)
            continue;
        low = start < low ? start : low;
        high = start + segment->p_memsz > high ? start + segment->p_memsz : high;
    }
    for (int step = 1; step < 2 * (int)(pfx_arch_reach / ARENA_BYTES); step++) {
        int steps_below = (int)(pfx_arch_reach / ARENA_BYTES);
        uintptr_t start =
            low / ARENA_BYTES * ARENA_BYTES +
            (intptr_t)ARENA_BYTES * (step < steps_below ? -step : 2 * steps_below - step - 1);
        uintptr_t first = start < low ? start : low;
        uintptr_t last = start + ARENA_BYTES > high ? start + ARENA_BYTES : high;

        if ((intptr_t)start <= 0 || last - first >= pfx_arch_reach)
            continue;
        void *memory =
            mmap((void *)start, ARENA_BYTES, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
        if (memory != MAP_FAILED) {
            arena = memory;
            return 0;
        }
    }
    return -ENOMEM;
}

void pfx_image_prepare(void) {
    libgcc = dlopen("libgcc_s.so.1", RTLD_NOW);
}

/* A lookup that fails allocates, so a name goes first to where it is likely to be. libgcc_s has the
 * unwinder and the compiler's helpers; its handle also finds libc's reserved names. */
static void *look_up(const char *name) {
    bool is_reserved = name[0] == '_' && (name[1] == '_' || name[1] == 'U');
    void *address = is_reserved && libgcc ? dlsym(libgcc, name) : NULL;

    return address ? address : dlsym(RTLD_DEFAULT, name);
}

static bool resolve(const Pfx__Import *import, uint64_t *address) {
    if (!import->address)
        return (*address =
                    (uintptr_t)look_up(*import->stand_in ? import->stand_in : import->name)) != 0;
    if (!import->indirect) {
        *address = program.dlpi_addr + import->address;
        return true;
    }
    const void *pointer = in_program(import->address, sizeof(uintptr_t), PF_R);
    if (pointer)
        memcpy(address, pointer, sizeof *address);
    return pointer != NULL;
}

int pfx_image_reserve(const Pfx__Reserve *command, Pfx__Outcome *outcome) {
    if (prctl(GET_MDWE, 0, 0, 0, 0) > 0)
        return pfx_outcome_fail(outcome, -EPERM, "the process forbids new executable memory");
    if (!arena && map_arena() < 0)
        return pfx_outcome_fail(outcome, -ENOMEM, "no address space is free near the executable");
    if (command->size > ARENA_BYTES - arena_used)
        return pfx_outcome_fail(outcome, -ENOMEM, "generated code has reached its limit of %d MiB",
                                ARENA_BYTES >> 20);
    if (!(outcome->addresses = calloc(command->n_imports + 1, sizeof(uint64_t))))
        return -ENOMEM;
    outcome->n_addresses = command->n_imports;
    for (size_t i = 0; i < command->n_imports; i++)
        if (!resolve(command->imports[i], &outcome->addresses[i]))
            return pfx_outcome_fail(outcome, -ENOENT, "the process has no symbol %s",
                                    command->imports[i]->name);
    reserved_size = command->size;
    outcome->start = (uintptr_t)arena + arena_used;
    outcome->load_bias = program.dlpi_addr;
    return 0;
}

static bool fits_reservation(const Pfx__Image *layout, const PfxFds *fds) {
    uint64_t page = getauxval(AT_PAGESZ), text = layout->text_size, data = layout->data_size;
    struct stat code, counters;

    return fds->count == 2 && pfx_memfd_is_sealed(fds->fds[0]) && fstat(fds->fds[0], &code) == 0 &&
           fstat(fds->fds[1], &counters) == 0 &&
           (fcntl(fds->fds[1], F_GET_SEALS) & F_SEAL_SHRINK) &&
           (text | data | layout->counters_size) % page == 0 &&
           (text | data | layout->counters_size) <= UINT32_MAX &&
           text + data + layout->counters_size <= reserved_size &&
           (uint64_t)code.st_size == text + data + (layout->has_quiet_text ? text : 0) &&
           (uint64_t)counters.st_size == layout->counters_size &&
           layout->n_units <= PFX_MAX_UNITS &&
           layout->n_units * sizeof(PfxUnit) <= layout->counters_size &&
           layout->eh_frame < text + data;
}

static void *map(void *at, size_t size, int protection, int fd, uint64_t offset) {
    void *memory = mmap(at, size, protection, MAP_SHARED | (at ? MAP_FIXED : 0), fd, (off_t)offset);

    return memory == MAP_FAILED ? NULL : memory;
}

static bool map_parts(PfxImage *image, const Pfx__Image *layout, int code, int counters) {
    const int executable = PROT_READ | PROT_EXEC;
    uint64_t text = layout->text_size, data = layout->data_size;
    uint64_t first_text = layout->has_quiet_text ? text + data : 0;

    if (layout->has_quiet_text &&
        (!(image->counting_text = map(NULL, text, executable, code, 0)) ||
         !(image->quiet_text = map(NULL, text, executable, code, first_text))))
        return false;
    return map(image->text, text, executable, code, first_text) &&
           map(image->text + text, data, PROT_READ, code, text) &&
           (image->units = map(image->text + text + data, layout->counters_size,
                               PROT_READ | PROT_WRITE, counters, 0));
}

/* The linker may have chosen a copy of the function that was built without the plugin. */
static PfxRoute route_of(const PfxImage *image, const Pfx__Route *route) {
    const uint8_t *code = in_program(route->function, pfx_arch_entry_bytes, PF_R | PF_X);
    uintptr_t site = code && route->target < image->text_size ? pfx_arch_find_site(code) : 0;

    if (!site || !(pfx_arch_is_untouched(site) || pfx_patch_knows(site)))
        return (PfxRoute){ 0, 0 };
    return (PfxRoute){ site, (uintptr_t)image->text + route->target };
}

static void register_frames(PfxImage *image, const Pfx__Image *layout) {
    const void *pointer =
        layout->register_frame ? in_program(layout->register_frame, sizeof(void *), PF_R) : NULL;
    RegisterFrames *shared = look_up("__register_frame_info"), *own = NULL;

    if (pointer)
        memcpy(&own, pointer, sizeof own);
    pfx_patch_before_fork(); /* A child must not inherit libgcc's lock in a held state. */
    if (shared)
        shared(image->text + layout->eh_frame, image->unwinder_state[0]);
    if (own && own != shared)
        own(image->text + layout->eh_frame, image->unwinder_state[1]);
    pfx_patch_after_fork();
}

int pfx_image_load(const Pfx__Image *command, const PfxFds *fds, Pfx__Outcome *outcome) {
    if (!fits_reservation(command, fds))
        return pfx_outcome_fail(outcome, -EINVAL, "the code is not sealed or does not fit");
    PfxImage *image = calloc(1, sizeof *image + command->n_entries * sizeof(PfxRoute));
    if (!image)
        return -ENOMEM;
    *image = (PfxImage){ .older = newest,
                         .id = newest ? newest->id + 1 : 1,
                         .text = arena + arena_used,
                         .text_size = command->text_size,
                         .entries = (PfxRoute *)(image + 1),
                         .unit_count = command->n_units };
    arena_used += command->text_size + command->data_size + command->counters_size;
    reserved_size = 0;

    for (size_t i = 0; i < command->n_entries; i++)
        if ((image->entries[image->entry_count] = route_of(image, command->entries[i])).site)
            image->entry_count++;
    for (size_t i = 0; i < command->n_units; i++)
        image->unit_thunks[i] = route_of(image, command->units[i]);
    if (!map_parts(image, command, fds->fds[0], fds->fds[1]) || pfx_patch_learn(image) < 0) {
        free(image);
        return pfx_outcome_fail(outcome, -errno, "cannot map new code: %s", strerrordesc_np(errno));
    }
    if (command->eh_frame)
        register_frames(image, command);
    newest = image;
    outcome->image = image->id;
    return 0;
}

const PfxImage *pfx_image_find(uint32_t id) {
    const PfxImage *image = newest;

    while (image && image->id != id)
        image = image->older;
    return image;
}

/* An old size of 0 duplicates a shared mapping. The twins have the same instruction boundaries. */
int pfx_image_set_counting(const PfxImage *image, bool counting) {
    void *twin = counting ? image->counting_text : image->quiet_text;

    return mremap(twin, 0, image->text_size, MREMAP_MAYMOVE | MREMAP_FIXED, image->text) ==
                   MAP_FAILED
               ? -errno
               : 0;
}
