/* Reads the samples of a file that `perf record` wrote. */
#pragma once

#include "common/common.h"

typedef struct {
    char *path;
    char *build_id; /* In hexadecimal; empty if perf noted none. */
} PfxPerfFile;

typedef struct {
    const PfxPerfFile *file; /* NULL outside every mapping. */
    uint64_t offset;
    double cpu_ns;
} PfxPerfSample;

typedef void PfxPerfVisitor(const PfxPerfSample *sample, void *data);

/* Visits the samples in user space of the first timer or cycles event. Adds the losses to @lost. */
bool pfx_perf_data_read(const uint8_t *bytes, size_t size, PfxPerfVisitor *visit, void *data,
                        uint64_t *lost, GError **error);
