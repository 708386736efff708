/* What has been learnt about one program since the store last heard of it. */
#pragma once

#include "common/common.h"

#include <sys/stat.h>

/* A binary that is held open until the store has its own copy. Immutable, so threads share it. */
typedef struct PfxFile {
    int fd;
    char *name;
    struct stat opened;
    struct PfxFile *origin; /* For generated code, the binary whose IR it came from. */
} PfxFile;

PfxFile *pfx_file_new(int fd, const char *name, PfxFile *origin); /* Takes over @fd. */
PfxFile *pfx_file_ref(PfxFile *file);
void pfx_file_unref(void *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxFile, pfx_file_unref)

/* Whether both are one file, unchanged in between. */
bool pfx_is_same_version(const struct stat *a, const struct stat *b);
bool pfx_file_is_same(const PfxFile *a, const PfxFile *b);

/* Stands in for code that has no file to read, such as "[vdso]". */
PfxFile *pfx_file_placeholder(const char *name);

typedef struct {
    PfxFile *file;
    uint64_t offset;
} PfxStackFrame;

enum { PFX_MAX_STACK = 32 };

typedef struct {
    uint64_t count;
    uint32_t depth;
    uint32_t truncated;
    PfxStackFrame frames[]; /* Innermost first. */
} PfxStack;

typedef enum { PFX_INSTALLED, PFX_KEPT, PFX_REVERTED, PFX_QUARANTINED } PfxGenerationState;

typedef struct {
    int64_t id, time;
    int pid;
    uint32_t functions;
    double compile_seconds;
    PfxGenerationState state;
    char recipes[128];
    double cost, cost_error; /* CPU time per unit of work against the code before; 0 if unknown. */
} PfxGeneration;

typedef struct {
    int64_t time;
    int pid; /* 0 for all processes. */
    char *sentence;
} PfxLogEntry;

typedef struct {
    uid_t owner;
    char *program;
    int64_t time;
    const char *sampler, *event; /* Static strings. */
    uint64_t period_ns, lost, bursts, burst_ns;
    GHashTable *stacks; /* A set of PfxStack. */
    GHashTable *counts; /* From a PfxFile to a table from function id to Pfx__FunctionCounts. */
    GArray *generations, *log;
    GHashTable *notes; /* From a skipped function, or "" for the JIT as a whole, to a sentence. */
} PfxBatch;

PfxBatch *pfx_batch_new(uid_t owner, const char *program, uint64_t period_ns);
void pfx_batch_free(void *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxBatch, pfx_batch_free)

void pfx_batch_add_stack(PfxBatch *batch, const PfxStackFrame *frames, size_t depth, bool truncated,
                         uint64_t count);
void pfx_batch_add_counts(PfxBatch *batch, PfxFile *file, const Pfx__FunctionCounts *counts);
void pfx_batch_note(PfxBatch *batch, const char *subject, const char *sentence);
void pfx_batch_log(PfxBatch *batch, int pid, const char *sentence);
