#include "worker/estimate.h"

#include "worker/scales.h"

#include <math.h>

static const double INSTRUCTIONS_PER_NS = 4; /* Sets the scale when there is no model. */
static const double MAX_LOG_RATE = 3;        /* No block runs 20 times in a nanosecond. */

double pfx_burst_total(const PfxFunction *function) {
    double sum = 0;

    for (uint32_t i = 0;
         function->bursts && function->bursts->n_counts && i < function->graph->block_count; i++)
        sum += (double)function->bursts->counts[i];
    return sum;
}

static GPtrArray *sampled_functions(const PfxCatalog *catalog) {
    GPtrArray *sampled = g_ptr_array_new();

    for (guint i = 0; i < catalog->functions->len; i++) {
        PfxFunction *function = catalog->functions->pdata[i];

        /* A neighbour's samples are too weak to set against bursts. */
        if (pfx_was_sampled(function->graph, function->samples, !function->bursts))
            g_ptr_array_add(sampled, function);
    }
    return sampled;
}

static bool are_finite(const PfxPrediction *prediction) {
    const float *log_rate = prediction->log_rates;

    for (guint i = 0; i < prediction->functions->len; i++)
        for (uint32_t left = ((PfxFunction *)prediction->functions->pdata[i])->graph->block_count;
             left > 0; left--)
            if (!isfinite(*log_rate++))
                return false;
    return true;
}

static bool predict_with(const PfxModel *model, const PfxSubject *subject,
                         PfxPrediction *prediction, GError **error) {
    prediction->functions = sampled_functions(subject->catalog);
    prediction->inputs = g_ptr_array_new_with_free_func((GDestroyNotify)pfx_input_free);
    for (guint i = 0; i < prediction->functions->len; i++) {
        const PfxFunction *function = prediction->functions->pdata[i];
        double counted = pfx_burst_total(function);
        bool is_thin = counted > 0 && counted < PFX_COUNTS_FOR_RATIOS;

        g_ptr_array_add(prediction->inputs,
                        pfx_input_new(function->graph, function->samples,
                                      is_thin ? function->bursts->counts : NULL));
    }
    prediction->log_rates =
        pfx_model_predict(model, (PfxInput **)prediction->inputs->pdata, prediction->inputs->len);
    return are_finite(prediction) ||
           pfx_fail(error, "the weights are damaged: they give no numbers");
}

bool pfx_predict(const PfxSubject *subject, PfxPrediction *prediction, GError **error) {
    const ProtobufCBinaryData *local = &subject->weights;
    g_autoptr(PfxModel) model = local->len ? pfx_model_load((char *)local->data, local->len, error)
                                           : pfx_model_load_builtin(error);

    if (model && predict_with(model, subject, prediction, error))
        return true;
    if (local->len)
        g_prefix_error(error, "remove the state folder's weights.safetensors: ");
    return false;
}

void pfx_prediction_clear(PfxPrediction *prediction) {
    g_clear_pointer(&prediction->functions, g_ptr_array_unref);
    g_clear_pointer(&prediction->inputs, g_ptr_array_unref);
    g_free(prediction->log_rates);
}

static void reset_counts(PfxFunction *function) {
    g_free(function->counts);
    function->counts =
        g_new0(double, (size_t)function->graph->block_count + function->graph->select_count);
}

static bool estimate_by_model(PfxSubject *subject, GError **error) {
    g_auto(PfxPrediction) prediction = { 0 };

    if (!pfx_predict(subject, &prediction, error))
        return false;
    const float *log_rate = prediction.log_rates;
    for (guint i = 0; i < prediction.functions->len; i++) {
        PfxFunction *function = prediction.functions->pdata[i];
        double time_ns = pfx_sample_mass(function->graph, function->samples) * subject->period_ns;

        reset_counts(function);
        for (uint32_t block = 0; block < function->graph->block_count; block++)
            function->counts[block] = exp(fmin(*log_rate++, MAX_LOG_RATE)) * time_ns;
    }
    pfx_reconcile_scales(prediction.functions);
    return true;
}

bool pfx_estimate(PfxSubject *subject, Pfx__Repair method, GError **error) {
    if (method == PFX__REPAIR__REPAIR_GNN)
        return estimate_by_model(subject, error);

    g_autoptr(GPtrArray) functions = sampled_functions(subject->catalog);
    for (guint i = 0; i < functions->len; i++) {
        PfxFunction *function = functions->pdata[i];

        reset_counts(function);
        for (uint32_t block = 0; block < function->graph->block_count; block++)
            function->counts[block] =
                function->samples[block].density * subject->period_ns * INSTRUCTIONS_PER_NS;
    }
    return true;
}
