/* How well each method repairs the samples alone, judged by the bursts. */
#pragma once

#include "worker/subject.h"

typedef struct {
    size_t functions;
    double gnn, flow; /* Sums of the functions' overlaps. */
    bool has_local_weights;
} PfxAccuracy;

/* Takes the bursts away from @subject. */
bool pfx_add_accuracy(PfxSubject *subject, PfxAccuracy *accuracy, GError **error);
json_t *pfx_accuracy_json(const PfxAccuracy *accuracy);
