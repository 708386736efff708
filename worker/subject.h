/* A binary with IR, and all the evidence about it placed on its functions. */
#pragma once

#include "jit/catalog.h"

typedef struct {
    PfxBinary *binary;
    PfxCatalog *catalog;
    ProtobufCBinaryData weights; /* As the job has them. */
    double samples;              /* That found a block. */
    double period_ns; /* Of a mean sample; those taken at other rates count as more or less than
                         one. */
} PfxSubject;

/* The binary of the job's Evidence number @index, with its debug file. */
PfxBinary *pfx_evidence_open(const Pfx__Job *job, const int *files, size_t index, GError **error);

/* Of the job's Evidence number @index, and of the code generated from it. */
PfxSubject *pfx_subject_load(const Pfx__Job *job, const int *files, size_t index, GError **error);
void pfx_subject_free(PfxSubject *subject);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxSubject, pfx_subject_free)

/* The CPU time that its counts stand for: the sampled time or, without samples, the bursts'. */
double pfx_subject_cpu_ns(const PfxSubject *subject);

/* Visits each binary of a query that holds IR. Fails if there is none that can be used. */
typedef bool PfxSubjectVisitor(PfxSubject *subject, const Pfx__Query *query, void *data,
                               GError **error);
bool pfx_each_subject(const Pfx__Job *job, const int *files, PfxSubjectVisitor *visit, void *data,
                      GError **error);
