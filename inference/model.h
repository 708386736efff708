/* The GNN's forward pass. train/model.py is its twin, and a test holds the two together. */
#pragma once

#include "inference/inputs.h"

typedef struct PfxModel PfxModel;

/* Reads a safetensors file, which must outlive the model. */
PfxModel *pfx_model_load(const char *bytes, size_t size, GError **error);
PfxModel *pfx_model_load_builtin(GError **error);
void pfx_model_free(PfxModel *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxModel, pfx_model_free)

/* Returns, for each block of each input in turn, the logarithm of its executions per nanosecond of
 * the time that its function's pfx_sample_mass() stands for. */
float *pfx_model_predict(const PfxModel *model, PfxInput *const *inputs, size_t count);
