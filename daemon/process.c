#include "daemon/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    STAT_PARENT = 1,
    STAT_START = 19,
    STAT_TEXT_START = 23,
    STAT_TEXT_END = 24,
    STAT_EXIT_CODE = 49
}; /* Fields after the command's name; see proc(5). */

static char *read_proc(pid_t pid, const char *name) {
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    char *text = NULL;

    return g_file_get_contents(path, &text, NULL, NULL) ? g_steal_pointer(&text) : NULL;
}

static const char *status_field(const char *status, const char *label) {
    const char *at = status ? strstr(status, label) : NULL;

    return at ? at + strlen(label) : "";
}

static bool is_alive(const PfxProcess *process) {
    return poll(&(struct pollfd){ process->pidfd, POLLIN, 0 }, 1, 0) == 0;
}

/* Once the main thread has left, only the folders of the others show the process's memory. */
static void follow_living_thread(PfxProcess *process) {
    g_autofree char *tasks_path = g_strdup_printf("/proc/%d/task", process->pid);
    g_autofree char *main_thread = g_strdup_printf("task/%d", process->pid);

    if (faccessat(process->proc_dir, "exe", F_OK, 0) == 0)
        return;
    g_autoptr(GDir) tasks = g_dir_open(tasks_path, 0, NULL);
    for (const char *name; tasks && (name = g_dir_read_name(tasks));) {
        g_autofree char *path = g_strconcat("/proc/", name, NULL);
        g_auto(PfxFd) dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

        if (dir >= 0 && faccessat(dir, "exe", F_OK, 0) == 0 &&
            faccessat(dir, main_thread, F_OK, 0) == 0 && is_alive(process)) {
            dup3(dir, process->proc_dir, O_CLOEXEC);
            return;
        }
    }
}

/* The kernel gives root the files of a process that its user may not debug. Capabilities are the
 * one privilege that this misses. */
bool pfx_process_is_owned(PfxProcess *process) {
    struct stat maps;

    follow_living_thread(process);
    if (fstatat(process->proc_dir, "maps", &maps, 0) < 0)
        return false;
    if (process->owner == 0)
        return true;
    g_autofree char *status = read_proc(process->pid, "status");
    g_autofree char *all_ids = g_strdup_printf("%1$u\t%1$u\t%1$u\t", process->owner);

    return maps.st_uid == process->owner &&
           g_str_has_prefix(status_field(status, "\nUid:\t"), all_ids) &&
           (process->owner == geteuid() ||
            g_ascii_strtoull(status_field(status, "\nCapPrm:"), NULL, 16) == 0);
}

PfxProcess *pfx_process_open(pid_t pid, uid_t owner, GError **error) {
    g_autoptr(PfxProcess) process = g_new(PfxProcess, 1);
    g_autofree char *path = g_strdup_printf("/proc/%d", pid);

    *process = (PfxProcess){ pid, owner, pidfd_open(pid, 0), -1, .mappings = pfx_mappings_new() };
    if (process->pidfd < 0 ||
        (process->proc_dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0) {
        pfx_fail_errno(error, errno == ENOENT || errno == EINVAL ? ESRCH : errno,
                       "cannot follow process %d", pid);
        return NULL;
    }
    /* Alive after the folder was opened, so the folder is this process's. */
    if (!is_alive(process)) {
        pfx_fail_errno(error, ESRCH, "cannot follow process %d", pid);
        return NULL;
    }
    if (!pfx_process_is_owned(process)) {
        pfx_fail(error, "process %d belongs to another user, or has privileges that you lack", pid);
        return NULL;
    }
    return g_steal_pointer(&process);
}

void pfx_process_free(PfxProcess *process) {
    g_clear_pointer(&process->exit_watch, pfx_handle_close);
    pfx_close(process->pidfd);
    pfx_close(process->proc_dir);
    pfx_mappings_free(process->mappings);
    g_free(process->program);
    g_free(process);
}

static void append_id(GArray *ids, const char *text) {
    pid_t id = (pid_t)g_ascii_strtoll(text, NULL, 10);

    if (id > 0)
        g_array_append_val(ids, id);
}

void pfx_process_list_threads(const PfxProcess *process, GArray *threads) {
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d/task", process->proc_dir);
    g_autoptr(GDir) tasks = g_dir_open(path, 0, NULL);

    for (const char *name; tasks && (name = g_dir_read_name(tasks));)
        append_id(threads, name);
}

void pfx_thread_list_children(pid_t thread, GArray *children) {
    g_autofree char *name = g_strdup_printf("task/%d/children", thread);
    g_autofree char *text = read_proc(thread, name);
    g_auto(GStrv) words = g_strsplit(text ? text : "", " ", -1);

    for (char **word = words; *word; word++)
        append_id(children, *word);
}

static uint64_t read_clock(clockid_t clock) {
    struct timespec now = { 0 };

    clock_gettime(clock, &now);
    return now.tv_sec * PFX_NS_PER_S + now.tv_nsec;
}

uint64_t pfx_cpu_ns_of(pid_t pid) {
    clockid_t clock;

    return clock_getcpuclockid(pid, &clock) == 0 ? read_clock(clock) : 0;
}

char *pfx_process_file_name(const PfxProcess *process) {
    const PfxFile *executable = pfx_mappings_executable(process->mappings, process->proc_dir);

    return executable ? g_strdup(executable->name) : g_strdup_printf("%d", process->pid);
}

static uint64_t number_in(const char *status, const char *label) {
    return g_ascii_strtoull(status_field(status, label), NULL, 10);
}

static unsigned filters_in(const char *status) {
    return number_in(status, "\nSeccomp_filters:");
}

PfxUsage pfx_process_usage(const PfxProcess *process) {
    g_autoptr(GArray) threads = g_array_new(FALSE, FALSE, sizeof(pid_t));

    pfx_process_list_threads(process, threads);
    PfxUsage usage = { pfx_cpu_ns_of(process->pid), 0, threads->len };
    for (guint i = 0; i < threads->len; i++) {
        g_autofree char *status = read_proc(g_array_index(threads, pid_t, i), "status");

        usage.switches += number_in(status, "\nvoluntary_ctxt_switches:") +
                          number_in(status, "\nnonvoluntary_ctxt_switches:");
    }
    return usage;
}

unsigned pfx_thread_seccomp_filters(pid_t thread) {
    g_autofree char *status = read_proc(thread, "status");

    return filters_in(status);
}

unsigned pfx_process_fewest_seccomp_filters(const PfxProcess *process) {
    g_autoptr(GArray) threads = g_array_new(FALSE, FALSE, sizeof(pid_t));
    unsigned fewest = UINT_MAX;

    pfx_process_list_threads(process, threads);
    for (guint i = 0; i < threads->len; i++) {
        g_autofree char *status = read_proc(g_array_index(threads, pid_t, i), "status");

        if (status)
            fewest = MIN(fewest, filters_in(status));
    }
    return fewest;
}

static GStrv split_stat(char *owned) {
    g_autofree char *stat = owned;
    const char *after_name = stat ? strrchr(stat, ')') : NULL;

    return g_strsplit(after_name ? after_name + 2 : "", " ", -1);
}

static GStrv stat_fields(pid_t pid) {
    return split_stat(read_proc(pid, "stat"));
}

void pfx_process_read_mappings(PfxProcess *process, const GPtrArray *generated) {
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d/stat", process->proc_dir);
    PfxAddressRange text = { 0 };
    char *stat = NULL;

    if (!pfx_process_is_owned(process) || !g_file_get_contents(path, &stat, NULL, NULL))
        return;
    g_auto(GStrv) fields = split_stat(stat);
    if (g_strv_length(fields) > STAT_TEXT_END)
        text = (PfxAddressRange){ g_ascii_strtoull(fields[STAT_TEXT_START], NULL, 10),
                                  g_ascii_strtoull(fields[STAT_TEXT_END], NULL, 10) };
    pfx_mappings_refresh(process->mappings, process->proc_dir, process->owner, text, generated);
}

/* /proc has the status until the parent reaps the process, and from Linux 6.15 the pidfd has it
 * afterwards. */
static int wait_status(const PfxProcess *process) {
    enum { PIDFD_IOCTL = 0xff, GET_INFO = 11, INFO_EXIT = 1 << 3 };
    g_auto(GStrv) fields = stat_fields(process->pid);
    struct {
        uint64_t mask, cgroup;
        uint32_t ids[11];
        int32_t exit_code;
    } info = { .mask = INFO_EXIT };

    if (ioctl(process->pidfd, _IOWR(PIDFD_IOCTL, GET_INFO, info), &info) == 0 &&
        info.mask & INFO_EXIT)
        return info.exit_code;
    return g_strv_length(fields) > STAT_EXIT_CODE
               ? (int)g_ascii_strtoll(fields[STAT_EXIT_CODE], NULL, 10)
               : 0;
}

int pfx_process_crash_signal(const PfxProcess *process) {
    static const int crashes[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS };
    int status = wait_status(process);

    for (size_t i = 0; i < G_N_ELEMENTS(crashes); i++)
        if (WIFSIGNALED(status) && WTERMSIG(status) == crashes[i])
            return crashes[i];
    return 0;
}

bool pfx_process_lineage(pid_t pid, pid_t *parent, uint64_t *start) {
    g_auto(GStrv) fields = stat_fields(pid);

    if (g_strv_length(fields) <= STAT_START)
        return false;
    *parent = (pid_t)g_ascii_strtoll(fields[STAT_PARENT], NULL, 10);
    *start = g_ascii_strtoull(fields[STAT_START], NULL, 10);
    return true;
}

uint64_t pfx_clock_ticks_now(void) {
    return read_clock(CLOCK_BOOTTIME) / (PFX_NS_PER_S / sysconf(_SC_CLK_TCK));
}
