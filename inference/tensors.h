/* Reads safetensors files. The metadata must hold the SHA-256 of the data. */
#pragma once

#include "common/common.h"

typedef struct {
    json_t *header;
    const char *data;
    size_t size;
    GError *failure; /* The first. After one, every look-up gives 0 or NULL. */
} PfxTensors;

/* The result points into @bytes. */
PfxTensors pfx_tensors_open(const char *bytes, size_t size);
void pfx_tensors_clear(PfxTensors *tensors);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PfxTensors, pfx_tensors_clear)

/* A number in the metadata, from @least to @most. */
int pfx_tensors_setting(PfxTensors *tensors, const char *key, int least, int most);

/* The tensor @layer.@part, which must hold @length finite numbers. */
const float *pfx_tensors_find(PfxTensors *tensors, const char *layer, const char *part,
                              size_t length);
