/* Takes compiled code into one process: reserve, link, load. */
#include "daemon/tuner/pool.h"
#include "daemon/workers.h"
#include "proto/layout.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    PfxMember *member;
    PfxCode *code;
    uint32_t rescued;
    uint64_t start, load_bias;
    PfxFds files;
    GArray *placements;
} Load;

static void finish(Load *load, const Pfx__Outcome *outcome) {
    PfxMember *member = load->member;

    if (member->pool && *outcome->error && !outcome->is_stale) {
        if (!load->rescued)
            pfx_member_add_image(member, load->code, 0);
        if (outcome->n_interposed == 0)
            pfx_pool_note(member->pool, "cannot load code: %s", outcome->error);
        pfx_pool_add_interposed(member->pool, outcome);
    }
    pfx_member_release(member, outcome);
    pfx_member_unref(member);
    pfx_code_unref(load->code);
    pfx_fds_close(&load->files);
    g_array_unref(load->placements);
    g_free(load);
}

static void fail(Load *load, const char *reason) {
    Pfx__Outcome outcome = PFX__OUTCOME__INIT;

    outcome.error = (char *)reason;
    finish(load, &outcome);
}

static void on_loaded(const Pfx__Outcome *outcome, void *data) {
    Load *load = data;
    PfxMember *member = load->member;

    if (member->pool && !*outcome->error) {
        PfxProcess *process = member->agent->process;

        pfx_refresh_process(process);
        pfx_mappings_identify(process->mappings, load->start, load->code->elf, load->placements,
                              process->session->generated);
        if (load->rescued) {
            pfx_pool_log(member->pool, process->pid, "moved a long call on to plain code");
        } else {
            PfxLoadedImage *image = pfx_member_add_image(member, load->code, outcome->image);

            if (pfx_code_is_counting(load->code))
                image->counters = pfx_counter_reader_new(load->files.fds[--load->files.count],
                                                         load->code->object, load->load_bias);
        }
    }
    finish(load, outcome);
}

/* Before Linux 6.7, a sealed memfd can be mapped shared only through a read-only descriptor. */
static int code_descriptor(const ProtobufCBinaryData *code) {
    g_auto(PfxFd) writable = pfx_memfd_sealed(PFX_CODE_MEMFD, code->data, code->len);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", writable);

    return open(path, O_RDONLY | O_CLOEXEC);
}

static int counters_descriptor(uint64_t size) {
    g_auto(PfxFd) fd = memfd_create("profix-counters", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, (off_t)size) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
        return -1;
    return g_steal_fd(&fd);
}

static void on_linked(Pfx__Result *owned, void *data) {
    g_autoptr(Pfx__Result) result = owned;
    Pfx__Image *image = result->image;
    Load *load = data;

    if (*result->error || !image) {
        fail(load, *result->error ? result->error : "the worker linked nothing");
        return;
    }
    load->files =
        (PfxFds){ 2,
                  { code_descriptor(&result->code), counters_descriptor(image->counters_size) } };
    if (load->files.fds[0] < 0 || load->files.fds[1] < 0) {
        fail(load, "the daemon is out of memory or descriptors");
        return;
    }
    for (size_t i = 0; i < result->n_placements; i++) {
        const Pfx__Placement *it = result->placements[i];

        g_array_append_vals(load->placements,
                            &(PfxPlacement){ it->image_offset, it->size, it->object_offset }, 1);
    }
    g_array_sort(load->placements, pfx_compare_u64);
    image->module = load->member->address;
    image->code = load->code->id;
    image->rescued = load->rescued;
    pfx_agent_command(load->member->agent, PFX__ENVELOPE__BODY_IMAGE, image, &load->files,
                      on_loaded, load);
}

static void on_reserved(const Pfx__Outcome *outcome, void *data) {
    Load *load = data;
    Pfx__Job job = PFX__JOB__INIT;
    Pfx__Link link = PFX__LINK__INIT;

    /* The process now recognises whatever lies at the member's address; that must be its file. */
    if (load->member->pool)
        pfx_refresh_process(load->member->agent->process);
    if (!load->member->pool || !pfx_member_is_mapped(load->member)) {
        fail(load, "the library was unloaded");
        return;
    }
    if (*outcome->error) {
        finish(load, outcome);
        return;
    }
    load->load_bias = outcome->load_bias;
    link.object = load->code->object;
    link.start = load->start = outcome->start;
    link.n_addresses = outcome->n_addresses;
    link.addresses = outcome->addresses;
    job.task_case = PFX__JOB__TASK_LINK;
    job.link = &link;
    pfx_workers_run(load->member->pool->daemon->workers, pfx_message_copy(&job), NULL, on_linked,
                    load);
}

void pfx_member_load(PfxMember *member, PfxCode *code, uint32_t rescued) {
    const Pfx__Object *object = code->object;
    g_autofree uint64_t *entries = g_new(uint64_t, object->n_entries);
    Pfx__Reserve reserve = PFX__RESERVE__INIT;
    Load *load = g_new(Load, 1);

    *load = (Load){ g_rc_box_acquire(member), g_rc_box_acquire(code), rescued,
                    .placements = g_array_new(FALSE, FALSE, sizeof(PfxPlacement)) };
    for (size_t i = 0; i < object->n_entries; i++)
        entries[i] = object->entries[i]->function;
    reserve.module = member->address;
    reserve.size = object->image_size + PFX_ESCAPES_BYTES(object->escapes) + getpagesize();
    reserve.n_imports = object->n_imports;
    reserve.imports = object->imports;
    reserve.n_entries = rescued ? 0 : object->n_entries;
    reserve.entries = entries;
    reserve.n_bindings = object->n_bindings;
    reserve.bindings = object->bindings;
    reserve.n_bypassed = object->n_bypassed;
    reserve.bypassed = object->bypassed;
    member->agent->is_busy = true;
    pfx_agent_command(member->agent, PFX__ENVELOPE__BODY_RESERVE, &reserve, NULL, on_reserved,
                      load);
}
