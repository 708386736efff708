#include "daemon/mappings.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* The memory file that processes map, and the object file that describes it. Counted with g_rc_box.
 */
typedef struct {
    dev_t device;
    ino_t inode;
    PfxFile *object;
    GArray *placements;
    GPtrArray *list;
} GeneratedCode;

typedef struct {
    uint64_t start, size, offset;
    dev_t device;
    ino_t inode;
    PfxFile *file;
    GeneratedCode *generated;
} Mapping;

struct PfxMappings {
    GArray *now, *before;
};

static void clear_generated(void *data) {
    GeneratedCode *code = data;

    g_ptr_array_remove_fast(code->list, code);
    pfx_file_unref(code->object);
    g_array_unref(code->placements);
}

static void clear_mapping(void *data) {
    Mapping *mapping = data;

    pfx_file_unref(mapping->file);
    if (mapping->generated)
        g_rc_box_release_full(mapping->generated, clear_generated);
}

static GArray *new_list(void) {
    GArray *list = g_array_new(FALSE, FALSE, sizeof(Mapping));

    g_array_set_clear_func(list, clear_mapping);
    return list;
}

PfxMappings *pfx_mappings_new(void) {
    return g_memdup2(&(PfxMappings){ new_list(), new_list() }, sizeof(PfxMappings));
}

void pfx_mappings_free(PfxMappings *mappings) {
    g_array_unref(mappings->now);
    g_array_unref(mappings->before);
    g_free(mappings);
}

/* Opens nothing but a regular file with the mapping's inode; opening a device can have effects. */
static int open_if_mapped(int proc_dir, const char *path, const Mapping *mapping) {
    g_auto(PfxFd) place = openat(proc_dir, path, O_PATH | O_CLOEXEC);
    g_autofree char *again = g_strdup_printf("/proc/self/fd/%d", place);
    struct stat status;

    if (place < 0 || fstat(place, &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_ino != mapping->inode)
        return -1;
    return open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static PfxFile *open_file(int proc_dir, uid_t owner, const Mapping *mapping, const char *path) {
    g_autofree char *name = g_path_get_basename(*path ? path : "[anonymous]");
    g_autofree char *by_address = g_strdup_printf("map_files/%" PRIx64 "-%" PRIx64, mapping->start,
                                                  mapping->start + mapping->size);
    g_autofree char *by_path = g_strconcat("root", path, NULL);
    int fd = -1;

    if (g_str_has_suffix(name, " (deleted)"))
        name[strlen(name) - strlen(" (deleted)")] = '\0';
    /* map_files takes privilege. A path is the owner's to redirect, so it serves only our own user.
     */
    if (mapping->inode && (fd = open_if_mapped(proc_dir, by_address, mapping)) < 0 &&
        (fd = open_if_mapped(proc_dir, "exe", mapping)) < 0 && owner == geteuid() &&
        (fd = open_if_mapped(proc_dir, by_path, mapping)) < 0)
        fd = open_if_mapped(proc_dir, path, mapping); /* In a chroot, it is given from our root. */
    return pfx_file_new(fd, name, NULL);
}

static bool is_same_file(const Mapping *a, const Mapping *b) {
    return a->device == b->device && a->inode == b->inode && (a->inode || a->start == b->start);
}

static PfxFile *known_file(const GArray *list, const Mapping *mapping) {
    for (guint i = 0; i < list->len; i++)
        if (is_same_file(&g_array_index(list, Mapping, i), mapping))
            return pfx_file_ref(g_array_index(list, Mapping, i).file);
    return NULL;
}

static bool parse_executable_line(char *line, Mapping *mapping, const char **path) {
    uint64_t end;
    unsigned major, minor;
    char permissions[5];
    int path_at = 0;

    g_strchomp(line);
    if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %ju %n", &mapping->start, &end,
               permissions, &mapping->offset, &major, &minor, &mapping->inode, &path_at) != 7 ||
        permissions[2] != 'x')
        return false;
    mapping->size = end - mapping->start;
    mapping->device = makedev(major, minor);
    *path = line + path_at;
    return true;
}

static GeneratedCode *find_generated(const GPtrArray *generated, const Mapping *mapping) {
    for (guint i = 0; i < generated->len; i++) {
        GeneratedCode *code = generated->pdata[i];

        if (code->inode == mapping->inode && code->device == mapping->device)
            return g_rc_box_acquire(code);
    }
    return NULL;
}

static bool lost_a_file(const GArray *before, const GArray *now) {
    for (guint i = 0; i < before->len; i++) {
        const Mapping *old = &g_array_index(before, Mapping, i),
                      *current = pfx_range_at(now, old->start);

        if (!current || !is_same_file(old, current))
            return true;
    }
    return false;
}

/* The kernel remembers where it put the executable's text, whatever is mapped there now. */
static void recognise_moved_text(int proc_dir, PfxAddressRange text, Mapping *mapping,
                                 char **path) {
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d/exe", proc_dir);
    struct stat executable;

    if (mapping->start >= text.end || mapping->start + mapping->size <= text.start ||
        stat(link, &executable) < 0 || executable.st_ino == mapping->inode ||
        !(*path = g_file_read_link(link, NULL)))
        return;
    mapping->device = executable.st_dev;
    mapping->inode = executable.st_ino;
    mapping->offset = PFX_MOVED_TEXT + mapping->start - text.start;
}

void pfx_mappings_refresh(PfxMappings *mappings, int proc_dir, uid_t owner, PfxAddressRange text,
                          const GPtrArray *generated) {
    int fd = openat(proc_dir, "maps", O_RDONLY | O_CLOEXEC);
    FILE *maps = fd >= 0 ? fdopen(fd, "r") : NULL;
    g_autoptr(GArray) list = new_list();
    g_autofree char *line = NULL;
    size_t capacity = 0;

    if (!maps)
        return;
    while (getline(&line, &capacity, maps) > 0) {
        Mapping mapping = { 0 };
        g_autofree char *executable = NULL;
        const char *path;

        if (!parse_executable_line(line, &mapping, &path))
            continue;
        recognise_moved_text(proc_dir, text, &mapping, &executable);
        path = executable ? executable : path;
        /* Code for perf's map files is a copy in shared anonymous memory. */
        bool is_ours =
            g_str_has_prefix(path, "/memfd:" PFX_CODE_MEMFD) || g_str_has_prefix(path, "/dev/zero");
        mapping.generated = is_ours ? find_generated(generated, &mapping) : NULL;
        if (!(mapping.file = known_file(mappings->now, &mapping)) &&
            !(mapping.file = known_file(list, &mapping)))
            mapping.file = is_ours ? pfx_file_placeholder("[generated]")
                                   : open_file(proc_dir, owner, &mapping, path);
        g_array_append_val(list, mapping);
    }
    fclose(maps);
    if (list->len == 0)
        return;

    GArray **replaced = lost_a_file(mappings->now, list) ? &mappings->before : &mappings->now;
    g_array_unref(*replaced);
    *replaced = mappings->now;
    mappings->now = g_steal_pointer(&list);
}

bool pfx_mappings_resolve(const PfxMappings *mappings, uint64_t address, PfxStackFrame *frame) {
    const Mapping *mapping = pfx_range_at(mappings->now, address);

    if (!mapping && !(mapping = pfx_range_at(mappings->before, address)))
        return false;
    uint64_t offset = mapping->offset + (address - mapping->start);
    const PfxPlacement *placement =
        mapping->generated ? pfx_range_at(mapping->generated->placements, offset) : NULL;

    if (placement)
        *frame = (PfxStackFrame){ mapping->generated->object,
                                  placement->object_offset + (offset - placement->image_offset) };
    else
        *frame = (PfxStackFrame){ mapping->file, mapping->file->fd >= 0 ? offset : 0 };
    return true;
}

PfxFile *pfx_mappings_executable(const PfxMappings *mappings, int proc_dir) {
    struct stat executable;

    for (guint i = 0; fstatat(proc_dir, "exe", &executable, 0) == 0 && i < mappings->now->len;
         i++) {
        PfxFile *file = g_array_index(mappings->now, Mapping, i).file;

        if (file->fd >= 0 && file->opened.st_ino == executable.st_ino &&
            file->opened.st_dev == executable.st_dev)
            return file;
    }
    return NULL;
}

GArray *pfx_mappings_files(const PfxMappings *mappings) {
    GArray *files = g_array_new(FALSE, FALSE, sizeof(PfxMappedFile));
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

    for (guint i = 0; i < mappings->now->len; i++) {
        const Mapping *mapping = &g_array_index(mappings->now, Mapping, i);

        if (mapping->file->fd >= 0 && g_hash_table_add(seen, mapping->file))
            g_array_append_vals(files, &(PfxMappedFile){ mapping->file, mapping->start }, 1);
    }
    return files;
}

PfxFile *pfx_mappings_file_at(const PfxMappings *mappings, uint64_t address) {
    const Mapping *mapping = pfx_range_at(mappings->now, address);

    return mapping ? mapping->file : NULL;
}

void pfx_mappings_identify(PfxMappings *mappings, uint64_t address, PfxFile *object,
                           GArray *placements, GPtrArray *generated) {
    Mapping *mapping = pfx_range_at(mappings->now, address);

    if (!mapping || mapping->generated)
        return;
    mapping->generated = g_rc_box_new(GeneratedCode);
    *mapping->generated = (GeneratedCode){ mapping->device, mapping->inode, pfx_file_ref(object),
                                           g_array_ref(placements), generated };
    g_ptr_array_add(generated, mapping->generated);
}

bool pfx_mappings_hold_code(const PfxMappings *mappings, const PfxFile *object) {
    for (guint i = 0; i < mappings->now->len; i++) {
        const GeneratedCode *code = g_array_index(mappings->now, Mapping, i).generated;

        if (code && code->object == object)
            return true;
    }
    return false;
}
