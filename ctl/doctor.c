/* doctor: tries what Profix needs, and says how to get what is missing. */
#include "ctl/daemon.h"
#include "ctl/options.h"
#include "libclient/confinement.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static void add_check(json_t *checks, const char *name, bool works, const char *finding) {
    json_array_append_new(checks, json_pack("{s:s,s:b,s:o}", "name", name, "works", works,
                                            "finding", pfx_json_text(finding)));
}

static void check_daemon(json_t *checks) {
    Pfx__Query query = PFX__QUERY__INIT;
    g_auto(PfxAnswer) answer = { 0 };
    g_autoptr(GError) error = NULL;

    query.kind = PFX__QUERY__KIND__SAMPLER;
    if (!pfx_ask(PFX__ENVELOPE__BODY_QUERY, &query, &answer, &error)) {
        add_check(checks, "daemon", false, error->message);
        return;
    }
    add_check(checks, "daemon", true,
              answer.private_socket
                  ? "none listens, so each command starts a private one; run profixd for "
                    "programs that register themselves"
                  : "profixd answers");
    const char *sampler = json_string_value(json_object_get(answer.json, "sampler"));
    const char *obstacle = pfx_json_string(answer.json, "obstacle");
    g_autofree char *finding = sampler
                                   ? g_strconcat("a timer, through ", sampler, NULL)
                                   : g_strconcat(obstacle, ". Until then, only bursts count", NULL);
    add_check(checks, "samples", sampler != NULL, finding);
}

static const char *obstacle_to_patching(void) {
    g_auto(PfxFd) memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
    void *page = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (pfx_is_filtered())
        return "commands here run under a seccomp filter of their own; start programs outside it";
    if (pfx_forbids_new_code() || page == MAP_FAILED)
        return "new executable memory is forbidden here; lift that ban for the program";
    if (pwrite(memory, "", 1, (off_t)page) != 1)
        return "a process cannot patch itself through /proc/self/mem; mount /proc, and boot with "
               "proc_mem.force_override=always";
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0) < 0)
        return "membarrier() fails; allow it, or use a kernel with CONFIG_MEMBARRIER";
    return NULL;
}

static void check_compiler(json_t *checks) {
    static const char clang[] = "clang-" G_STRINGIFY(PFX_LLVM_MAJOR);
    g_autofree char *path = g_find_program_in_path(clang);
    g_autofree char *advice = g_strconcat("only sampling works on programs that ", clang,
                                          " did not build; install it", NULL);

    add_check(checks, "compiler", path != NULL, path ? path : advice);
}

bool pfx_verb_doctor(const PfxVerb *verb, char **arguments, GError **error) {
    gboolean json = FALSE;
    const GOptionEntry entries[] = { { "json", 0, 0, G_OPTION_ARG_NONE, &json, "Print JSON", NULL },
                                     { 0 } };
    g_auto(GStrv) operands = pfx_parse_options(verb, arguments, entries, error);
    g_autoptr(json_t) report = json_pack("{s:[]}", "checks");
    json_t *checks = json_object_get(report, "checks"), *check;
    size_t index;

    if (!operands)
        return false;
    check_daemon(checks);
    const char *obstacle = obstacle_to_patching();
    add_check(checks, "patching", !obstacle,
              obstacle ? obstacle : "bursts and optimised code can go in");
    check_compiler(checks);
    if (json) {
        pfx_print_json(report);
        return true;
    }
    json_array_foreach(checks, index, check) {
        g_autofree char *finding = pfx_json_printable(check, "finding");

        printf("%-3s  %-9s %s\n", json_is_true(json_object_get(check, "works")) ? "yes" : "NO",
               pfx_json_string(check, "name"), finding);
    }
    return true;
}
