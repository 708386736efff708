#include "libclient/image.h"

#include "libclient/confinement.h"
#include "libclient/debuggers.h"
#include "libclient/patch.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ERROR_BYTES = 512 };
enum { MIN_CHARGE = 128 << 10 }; /* For an image, which so bounds the number of mappings too. */

typedef void RegisterFrames(const void *eh_frame, void *state);

static size_t charged_bytes;
static PfxImage *newest;
static void *libgcc;
static RegisterFrames *register_frames;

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

void pfx_image_prepare(void) {
    libgcc = dlopen("libgcc_s.so.1", RTLD_NOW);
}

/* A lookup that fails allocates, so a name goes first to where it is likely to be. libgcc_s has the
 * unwinder and the compiler's helpers; its handle also finds libc's reserved names. */
static void *look_up(const char *name) {
    bool is_reserved = name[0] == '_' && (name[1] == '_' || name[1] == 'U');

    pfx_patch_unlock(); /* This waits for any dlopen(), whose constructors may fork. */
    void *address = is_reserved && libgcc ? dlsym(libgcc, name) : NULL;
    address = address ? address : dlsym(RTLD_DEFAULT, name);
    pfx_patch_lock();
    return address;
}

/* A name that is not global is bound in some library's own scope, which we cannot search. */
static bool is_overridden(const char *standard_name) {
    void *address = look_up(standard_name);
    Dl_info found;

    pfx_patch_unlock();
    const char *file = address && dladdr(address, &found) ? basename(found.dli_fname) : "";
    pfx_patch_lock();
    return strcmp(file, LIBC_SO) != 0 && strcmp(file, LIBM_SO) != 0;
}

static bool read_pointer(const PfxModule *module, uint64_t address, uint64_t *value) {
    const void *pointer = pfx_module_bytes(module, address, sizeof *value, PF_R);

    return pointer && memcpy(value, pointer, sizeof *value);
}

typedef struct {
    const Pfx__Reserve *command;
    Pfx__Outcome *outcome;
} Reservation;

static int reserve_held(PfxModule *module, void *data) {
    const Pfx__Reserve *command = ((Reservation *)data)->command;
    Pfx__Outcome *outcome = ((Reservation *)data)->outcome;
    uint64_t bias = outcome->load_bias = module->object.dlpi_addr, bound;

    for (size_t i = 0; i < command->n_imports; i++) {
        const Pfx__Import *import = command->imports[i];

        if (import->address && !import->indirect)
            outcome->addresses[i] = bias + import->address;
        else if (import->address && !read_pointer(module, import->address, &outcome->addresses[i]))
            return -EINVAL;
    }
    for (size_t i = 0; i < command->n_bindings; i++)
        if (!read_pointer(module, command->bindings[i]->pointer, &bound) ||
            bound != bias + command->bindings[i]->body)
            outcome->interposed[outcome->n_interposed++] = command->bindings[i]->body;
    if (outcome->n_interposed > 0)
        return pfx_outcome_fail(outcome, -EEXIST, "another file stands in for %zu of its functions",
                                outcome->n_interposed);
    if (pfx_module_reserve(module, command->size) < 0)
        return pfx_outcome_fail(outcome, -ENOMEM, "no address space is free near its code");
    outcome->start = (uintptr_t)module->reserved;
    return 0;
}

int pfx_image_reserve(const Pfx__Reserve *command, Pfx__Outcome *outcome) {
    PfxModule *module;
    int result;

    if (pfx_forbids_new_code())
        return pfx_outcome_fail(outcome, -EPERM, "the process forbids new executable memory");
    outcome->is_full =
        charged_bytes >= PFX_MAX_CODE_BYTES || command->size > PFX_MAX_CODE_BYTES - charged_bytes;
    if (outcome->is_full)
        return pfx_outcome_fail(outcome, -ENOMEM, "generated code has reached its limit of %d MiB",
                                PFX_MAX_CODE_BYTES >> 20);
    if ((result = pfx_module_open(command->module, command->entries, command->n_entries, &module)))
        return result != -ENOEXEC ? result
                                  : pfx_outcome_fail(outcome, result, "no entry can be patched");
    if (!(outcome->addresses = calloc(command->n_imports + 1, sizeof(uint64_t))) ||
        !(outcome->interposed = calloc(command->n_bindings + 1, sizeof(uint64_t))))
        return -ENOMEM;
    outcome->n_addresses = command->n_imports;

    /* After any lookup, a library that was being loaded has its pointers filled in. */
    register_frames = look_up("__register_frame_info");
    for (size_t i = 0; i < command->n_imports; i++) {
        const Pfx__Import *import = command->imports[i];
        const char *name = *import->stand_in ? import->stand_in : import->name;

        if (!import->address && !(outcome->addresses[i] = (uintptr_t)look_up(name)))
            return pfx_outcome_fail(outcome, -ENOENT, "the process has no symbol %s", name);
    }
    for (size_t i = 0; i < command->n_bypassed && outcome->n_interposed == 0; i++)
        if (is_overridden(command->bypassed[i]))
            outcome->interposed[outcome->n_interposed++] = 0;
    return pfx_module_hold(module, reserve_held, &(Reservation){ command, outcome });
}

static uint64_t file_size(const Pfx__Image *layout) {
    return layout->text_size + layout->data_size + (layout->has_quiet_text ? layout->text_size : 0);
}

static bool fits_reservation(const Pfx__Image *layout, const PfxFds *fds, size_t reserved) {
    uint64_t text = layout->text_size, data = layout->data_size;
    uint64_t any_size = text | data | layout->counters_size | layout->escapes_size;
    struct stat code, counters;

    return fds->count == 2 && pfx_memfd_is_sealed(fds->fds[0]) && fstat(fds->fds[0], &code) == 0 &&
           fstat(fds->fds[1], &counters) == 0 &&
           (fcntl(fds->fds[1], F_GET_SEALS) & F_SEAL_SHRINK) && any_size % getpagesize() == 0 &&
           any_size <= UINT32_MAX &&
           text + data + layout->counters_size + layout->escapes_size <= reserved &&
           (uint64_t)code.st_size == file_size(layout) &&
           (uint64_t)counters.st_size == layout->counters_size &&
           layout->n_units <= PFX_MAX_UNITS &&
           layout->n_units * sizeof(PfxUnit) <= layout->counters_size &&
           PFX_ESCAPES_BYTES(layout->escapes) <= layout->escapes_size &&
           layout->eh_frame < text + data;
}

/* perf looks in a map file only for anonymous memory, so it takes a copy. */
static uint8_t *map_file(int code, size_t size) {
    if (!pfx_settings.writes_perf_map)
        return mmap(NULL, size, PROT_READ, MAP_SHARED, code, 0);

    uint8_t *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return copy != MAP_FAILED && pread(code, copy, size, 0) == (ssize_t)size &&
                   mprotect(copy, size, PROT_READ) == 0
               ? copy
               : MAP_FAILED;
}

/* An old size of 0 duplicates a shared mapping. */
static bool duplicate(void *from, size_t size, void *to) {
    return mremap(from, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED;
}

static bool map_parts(PfxImage *image, const Pfx__Image *layout, int code, int counters) {
    const int writable = PROT_READ | PROT_WRITE, executable = PROT_READ | PROT_EXEC;
    size_t text = layout->text_size, data = layout->data_size;
    uint8_t *file = map_file(code, file_size(layout)), *after_data = image->text + text + data;

    image->units = (PfxUnit *)after_data;
    image->escapes = (PfxEscapes *)(after_data + layout->counters_size);
    if (file == MAP_FAILED || mprotect(file, text, executable) < 0 ||
        !duplicate(file + text, data, image->text + text) ||
        mprotect(image->escapes, layout->escapes_size, writable) < 0 ||
        (layout->counters_size && mmap(image->units, layout->counters_size, writable,
                                       MAP_SHARED | MAP_FIXED, counters, 0) == MAP_FAILED))
        return false;
    if (!layout->has_quiet_text)
        return duplicate(file, text, image->text) && munmap(file, file_size(layout)) == 0;
    image->counting_text = file;
    image->quiet_text = file + text + data;
    return mprotect(image->quiet_text, text, executable) == 0 &&
           pfx_image_set_counting(image, false) == 0;
}

static PfxRoute route_of(const PfxImage *image, const Pfx__Route *route) {
    uintptr_t site =
        route->target < image->text_size ? pfx_module_site(image->module, route->function) : 0;

    return (PfxRoute){ site, site ? (uintptr_t)image->text + route->target : 0 };
}

typedef struct {
    const Pfx__Image *layout;
    PfxImage *image;
} Loading;

static int connect_held(PfxModule *module, void *data) {
    const Pfx__Image *layout = ((Loading *)data)->layout;
    PfxImage *image = ((Loading *)data)->image;
    uint64_t own_unwinder = 0;

    for (size_t i = 0; !layout->rescued && i < layout->n_entries; i++)
        if ((image->entries[image->entry_count] = route_of(image, layout->entries[i])).site)
            image->entry_count++;
    for (size_t i = 0; i < layout->n_units; i++)
        image->unit_thunks[i] = route_of(image, layout->units[i]);

    if (layout->register_frame)
        read_pointer(module, layout->register_frame, &own_unwinder);
    if (layout->eh_frame && register_frames)
        register_frames(image->text + layout->eh_frame, image->unwinder_state[0]);
    if (layout->eh_frame && own_unwinder && own_unwinder != (uintptr_t)register_frames)
        ((RegisterFrames *)own_unwinder)(image->text + layout->eh_frame, image->unwinder_state[1]);
    return pfx_patch_learn(image);
}

static void rescue(PfxImage *stuck, const PfxImage *image, const Pfx__Image *layout) {
    for (size_t i = 0; i < layout->n_entries; i++) {
        const Pfx__Route *route = layout->entries[i];

        if (route->function < stuck->escape_count && route->target < image->text_size)
            __atomic_store_n(&stuck->escapes->loops[route->function].resume,
                             (uintptr_t)image->text + route->target, __ATOMIC_RELEASE);
    }
    stuck->is_rescued = true;
    pfx_image_arm_escapes(stuck, stuck != stuck->module->kept);
}

int pfx_image_load(const Pfx__Image *command, const PfxFds *fds, Pfx__Outcome *outcome) {
    PfxModule *module = pfx_module_find(command->module);
    PfxImage *stuck = (PfxImage *)pfx_image_find(command->rescued);

    if (!module || !module->reserved || !fits_reservation(command, fds, module->reserved_size))
        return pfx_outcome_fail(outcome, -EINVAL, "the code is not sealed or does not fit");
    if (command->rescued && (!stuck || stuck->module != module))
        return -ESTALE;
    PfxImage *image = calloc(1, sizeof *image + command->n_entries * sizeof(PfxRoute));
    if (!image)
        return -ENOMEM;
    *image = (PfxImage){ .older = newest,
                         .id = newest ? newest->id + 1 : 1,
                         .code = command->code,
                         .module = module,
                         .text = module->reserved,
                         .text_size = command->text_size,
                         .entries = (PfxRoute *)(image + 1),
                         .unit_count = command->n_units,
                         .escape_count = command->escapes };
    charged_bytes += MIN_CHARGE + module->reserved_size + command->symbol_file.len +
                     (command->has_quiet_text ? file_size(command) : 0);
    module->reserved = NULL;

    int result =
        map_parts(image, command, fds->fds[0], fds->fds[1])
            ? pfx_module_hold(module, connect_held, &(Loading){ command, image })
            : pfx_outcome_fail(outcome, -errno, "cannot map new code: %s", strerrordesc_np(errno));
    if (result < 0)
        return result; /* NOLINT(clang-analyzer-unix.Malloc): an unwinder may refer to it. */
    pfx_debuggers_announce(command);
    if (stuck)
        rescue(stuck, image, command);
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

int pfx_image_list(Pfx__Hello *hello) {
    size_t most = newest ? newest->id : 0;

    if (!(hello->images = calloc(most + 1, sizeof(Pfx__HeldImage *) + sizeof(Pfx__HeldImage))))
        return -ENOMEM;
    Pfx__HeldImage *held = (Pfx__HeldImage *)(hello->images + most);
    for (const PfxImage *image = newest; image; image = image->older) {
        if (image->module->is_unloaded)
            continue;
        pfx__held_image__init(held);
        held->module = image->module->address;
        held->image = image->id;
        held->code = image->code;
        held->is_kept = image == image->module->kept;
        hello->images[hello->n_images++] = held++;
    }
    return 0;
}

/* The twins have the same instruction boundaries. */
int pfx_image_set_counting(const PfxImage *image, bool counting) {
    return duplicate(counting ? image->counting_text : image->quiet_text, image->text_size,
                     image->text)
               ? 0
               : -errno;
}

void pfx_image_arm_escapes(const PfxImage *image, bool armed) {
    if (image->escape_count > 0)
        __atomic_store_n(&image->escapes->is_armed, armed, __ATOMIC_RELEASE);
}
