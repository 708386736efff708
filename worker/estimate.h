/* From samples to block counts that need not conserve flow yet. */
#pragma once

#include "inference/model.h"
#include "worker/subject.h"

/* With fewer, a function's burst counts are no labels, and are one more input to the model. */
enum { PFX_COUNTS_FOR_RATIOS = 200 };

double pfx_burst_total(const PfxFunction *function);

/* The model's view of the functions that were sampled. */
typedef struct {
    GPtrArray *functions, *inputs; /* A PfxInput for each PfxFunction. */
    float *log_rates;              /* As pfx_model_predict() returns them. */
} PfxPrediction;

bool pfx_predict(const PfxSubject *subject, PfxPrediction *prediction, GError **error);
void pfx_prediction_clear(PfxPrediction *prediction);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PfxPrediction, pfx_prediction_clear)

/* Sets `counts` of each function that was sampled. */
bool pfx_estimate(PfxSubject *subject, Pfx__Repair method, GError **error);
