/* From samples and burst counts to counts that conserve flow and share one scale. */
#pragma once

#include "worker/subject.h"

/* Sets `counts` and `value_scale` of each function that was seen running. The counts estimate
 * executions over the whole of the sampled time. */
bool pfx_repair(PfxSubject *subject, Pfx__Repair method, GError **error);

/* The block counts that bursts alone give, on the same scale, or NULL if they counted too little
 * to judge an estimate by. */
double *pfx_labels_from_bursts(const PfxSubject *subject, const PfxFunction *function);

/* Makes the block counts conserve flow, changing them as little as profi can. Blocks that are not
 * @known take what the others leave; NULL means that all are. */
void pfx_conserve_flow(const PfxGraph *graph, double *counts, const bool *known);
