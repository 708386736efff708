#include "daemon/tuner/builder.h"

#include "daemon/recorder.h"
#include "daemon/workers.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LOOK_BACK_SECONDS = 300, MAX_SKIPS_NOTED = 100 };

/* An agent has one build at a time. */
typedef struct {
    PfxAgent *agent;
    PfxBuildDone *done;
    void *data;

    PfxProgramQuery program;
    char *name;
    Pfx__Job *job;
    PfxFds files;
    PfxLoadedImage *image;
    uint64_t load_bias;
} Build;

void pfx_loaded_image_free(PfxLoadedImage *image) {
    if (!image)
        return;
    g_clear_pointer(&image->counters, pfx_counter_reader_free);
    pfx_message_free(image->object);
    g_free(image);
}

static void finish(Build *build, const char *failure) {
    build->agent->build = NULL;
    if (build->agent->process)
        build->done(failure ? NULL : g_steal_pointer(&build->image), failure, build->data);
    pfx_loaded_image_free(build->image);
    pfx_message_free(build->job);
    pfx_fds_close(&build->files);
    pfx_agent_unref(build->agent);
    g_free(build->name);
    g_free(build);
}

/* Ends the build, and returns true, if the step failed or the process has gone. */
static bool ended(Build *build, const char *failure) {
    if (!*failure && build->agent->process)
        return false;
    finish(build, failure);
    return true;
}

static void run_worker(Build *build, PfxWorkerDone *done) {
    pfx_workers_run(build->agent->connection->daemon->workers, g_steal_pointer(&build->job),
                    &build->files, done, build);
}

static void on_loaded(const Pfx__Outcome *outcome, void *data) {
    Build *build = data;

    if (ended(build, outcome->error))
        return;
    build->image->id = outcome->image;
    if (build->image->object->n_counted > 0)
        build->image->counters = pfx_counter_reader_new(build->files.fds[--build->files.count],
                                                        build->image->object, build->load_bias);
    finish(build, NULL);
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

/* From now on, samples in this code count towards the object file that it was linked from. */
static void remember_code(const Build *build, int code, const Pfx__Result *linked) {
    const ProtobufCBinaryData *elf = &build->image->object->elf;
    PfxGeneratedCode *generated = g_new(PfxGeneratedCode, 1);
    struct stat status = { 0 };

    fstat(code, &status);
    *generated = (PfxGeneratedCode){
        status.st_ino,
        pfx_file_new(pfx_memfd_sealed("profix-object", elf->data, elf->len), "[generated]",
                     build->agent->executable),
        g_array_new(FALSE, FALSE, sizeof(PfxPlacement)),
    };
    for (size_t i = 0; i < linked->n_placements; i++) {
        const Pfx__Placement *it = linked->placements[i];

        g_array_append_vals(generated->placements,
                            &(PfxPlacement){ it->image_offset, it->size, it->object_offset }, 1);
    }
    g_array_sort(generated->placements, pfx_compare_u64);
    g_ptr_array_add(build->agent->process->session->generated, generated);
}

static void on_linked(Pfx__Result *owned, void *data) {
    g_autoptr(Pfx__Result) result = owned;
    Build *build = data;

    if (ended(build, *result->error || result->image ? result->error : "the worker linked nothing"))
        return;
    build->image->compile_seconds += result->cpu_seconds;
    build->files = (PfxFds){
        2, { code_descriptor(&result->code), counters_descriptor(result->image->counters_size) }
    };
    if (build->files.fds[0] < 0 || build->files.fds[1] < 0) {
        finish(build, "the daemon is out of memory or descriptors");
        return;
    }
    remember_code(build, build->files.fds[0], result);
    pfx_agent_command(build->agent, PFX__ENVELOPE__BODY_IMAGE, result->image, &build->files,
                      on_loaded, build);
}

static void on_reserved(const Pfx__Outcome *outcome, void *data) {
    Build *build = data;
    Pfx__Job job = PFX__JOB__INIT;
    Pfx__Link link = PFX__LINK__INIT;

    if (ended(build, outcome->error))
        return;
    build->load_bias = outcome->load_bias;
    link.object = build->image->object;
    link.start = outcome->start;
    link.n_addresses = outcome->n_addresses;
    link.addresses = outcome->addresses;
    job.task_case = PFX__JOB__TASK_LINK;
    job.link = &link;
    build->job = pfx_message_copy(&job);
    run_worker(build, on_linked);
}

static void on_compiled(Pfx__Result *owned, void *data) {
    g_autoptr(Pfx__Result) result = owned;
    Pfx__Reserve reserve = PFX__RESERVE__INIT;
    Build *build = data;

    for (size_t i = 0; build->agent->process && i < MIN(result->n_skipped, MAX_SKIPS_NOTED); i++)
        pfx_batch_note(pfx_process_batch(build->agent->process), result->skipped[i]->function,
                       result->skipped[i]->reason);
    bool is_valid = result->object && pfx_counter_layout_is_valid(result->object);
    if (ended(build, *result->error || is_valid ? result->error : "the worker's code is malformed"))
        return;

    build->image->object = g_steal_pointer(&result->object);
    build->image->compile_seconds = result->cpu_seconds;
    reserve.size = build->image->object->image_size;
    reserve.n_imports = build->image->object->n_imports;
    reserve.imports = build->image->object->imports;
    pfx_agent_command(build->agent, PFX__ENVELOPE__BODY_RESERVE, &reserve, NULL, on_reserved,
                      build);
}

static bool read_evidence(PfxStore *store, void *data, GError **error) {
    Build *build = data;

    return pfx_store_load(store, &build->program,
                          g_get_real_time() / G_USEC_PER_SEC - LOOK_BACK_SECONDS,
                          build->agent->executable, build->job, &build->files, error);
}

static void on_evidence(void *data, const GError *failure) {
    if (!ended(data, failure ? failure->message : ""))
        run_worker(data, on_compiled);
}

void pfx_build(PfxAgent *agent, Pfx__Compile *request, PfxBuildDone *done, void *data) {
    const PfxProcess *process = agent->process;
    Build *build = agent->build = g_new(Build, 1);

    *build = (Build){ g_rc_box_acquire(agent),
                      done,
                      data,
                      .name = g_strdup(process->program),
                      .job = pfx_message_new(&pfx__job__descriptor),
                      .image = g_new0(PfxLoadedImage, 1) };
    build->program = (PfxProgramQuery){ build->name, process->owner, process->owner };
    build->job->task_case = PFX__JOB__TASK_COMPILE;
    build->job->compile = request;
    pfx_recorder_run(agent->connection->daemon->recorder, read_evidence, on_evidence, build);
}

void pfx_build_cancel(PfxAgent *agent) {
    if (agent->build)
        pfx_workers_cancel(agent->connection->daemon->workers, agent->build);
}
