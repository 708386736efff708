#include "daemon/debug_files.h"

#include "common/paths.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BY_BUILD_ID, BESIDE, IN_SUBFOLDER, UNDER_DEBUG_ROOT, PLACES };

PfxDebugSearch pfx_debug_search_begin(const PfxProcess *process) {
    return (PfxDebugSearch){ openat(process->proc_dir, "root", O_PATH | O_DIRECTORY | O_CLOEXEC),
                             process->owner, 0 };
}

void pfx_debug_search_clear(PfxDebugSearch *search) {
    pfx_close(g_steal_fd(&search->root));
}

static char *path_in(unsigned place, const char *folder, const Pfx__Inspection *inspection) {
    const char *link = inspection->debug_link;

    if (place == BY_BUILD_ID)
        return pfx_debug_file_by_build_id(inspection->build_id);
    return *link ? g_build_filename(place == UNDER_DEBUG_ROOT ? PFX_DEBUG_ROOT : "/", folder,
                                    place == IN_SUBFOLDER ? ".debug" : "", link, NULL)
                 : NULL;
}

/* Our groups are not the owner's, so a file that only a group may read does not count. */
static int open_regular(const PfxDebugSearch *search, const char *path) {
    struct open_how how = { .flags = O_PATH | O_CLOEXEC,
                            .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
    g_auto(PfxFd) place = (int)syscall(SYS_openat2, search->root, path, &how, sizeof how);
    g_autofree char *again = g_strdup_printf("/proc/self/fd/%d", place);
    struct stat status;

    if (place < 0 || fstat(place, &status) < 0 || !S_ISREG(status.st_mode) ||
        (search->owner != geteuid() && status.st_uid != search->owner &&
         !(status.st_mode & S_IROTH)))
        return -1;
    return open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static int open_as_owner(const PfxDebugSearch *search, const char *path) {
    setfsuid(search->owner);
    int fd = (uid_t)setfsuid(-1) == search->owner ? open_regular(search, path) : -1;
    setfsuid(geteuid());
    return fd;
}

/* From our own root, so the path of a file in a chroot begins with the chroot's. */
static char *path_of(int fd) {
    g_autofree char *descriptor = g_strdup_printf("/proc/self/fd/%d", fd);
    char *path = g_file_read_link(descriptor, NULL);

    return path ? path : g_strdup("/");
}

PfxFile *pfx_debug_search_next(PfxDebugSearch *search, const PfxFile *binary,
                               const Pfx__Inspection *inspection) {
    g_autofree char *binary_path = path_of(binary->fd), *root = path_of(search->root);
    g_autofree char *folder =
        g_path_get_dirname(binary_path + (g_str_has_prefix(binary_path, root) ? strlen(root) : 0));

    while (search->tried < PLACES) {
        g_autofree char *path = path_in(search->tried++, folder, inspection);
        int fd = path ? open_as_owner(search, path) : -1;

        if (fd >= 0)
            return pfx_file_new(fd, binary->name, NULL);
    }
    return NULL;
}
