#include "inference/tensors.h"

#include <math.h>

static const char *metadata(const PfxTensors *tensors, const char *key) {
    const json_t *all = json_object_get(tensors->header, "__metadata__");
    const char *text = json_string_value(json_object_get(all, key));

    return text ? text : "";
}

/* The digest is of the whole file but itself. */
static bool has_digest(const char *bytes, size_t size, const char *digest) {
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    const char *start = memmem(bytes, size, digest, strlen(digest));

    if (!start)
        return false;
    const char *end = start + strlen(digest);
    g_checksum_update(checksum, (const guchar *)bytes, start - bytes);
    g_checksum_update(checksum, (const guchar *)end, bytes + size - end);
    return g_str_equal(digest, g_checksum_get_string(checksum));
}

PfxTensors pfx_tensors_open(const char *bytes, size_t size) {
    PfxTensors tensors = { 0 };
    uint64_t header_size = UINT64_MAX;

    if (size >= sizeof header_size)
        memcpy(&header_size, bytes, sizeof header_size);
    if (size < sizeof header_size || header_size > size - sizeof header_size) {
        pfx_fail(&tensors.failure, "the file is cut short, or is not safetensors");
        return tensors;
    }
    tensors.header = json_loadb(bytes + sizeof header_size, header_size, 0, NULL);
    tensors.data = bytes + sizeof header_size + header_size;
    tensors.size = size - sizeof header_size - header_size;

    if (!tensors.header)
        pfx_fail(&tensors.failure, "the header is not readable");
    else if (!has_digest(bytes, size, metadata(&tensors, "sha256")))
        pfx_fail(&tensors.failure, "the file does not match its checksum");
    return tensors;
}

void pfx_tensors_clear(PfxTensors *tensors) {
    json_decref(tensors->header);
    g_clear_error(&tensors->failure);
}

int pfx_tensors_setting(PfxTensors *tensors, const char *key, int least, int most) {
    gint64 value = 0;

    if (!tensors->failure &&
        !g_ascii_string_to_signed(metadata(tensors, key), 10, least, most, &value, NULL))
        pfx_fail(&tensors->failure, "'%s' must be from %d to %d", key, least, most);
    return tensors->failure ? 0 : (int)value;
}

static bool are_finite(const float *values, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (!isfinite(values[i]))
            return false;
    return true;
}

const float *pfx_tensors_find(PfxTensors *tensors, const char *layer, const char *part,
                              size_t length) {
    g_autofree char *name = g_strconcat(layer, ".", part, NULL);
    json_int_t start, end;
    const char *type;

    if (tensors->failure)
        return NULL;
    if (json_unpack(tensors->header, "{s:{s:s,s:[II]}}", name, "dtype", &type, "data_offsets",
                    &start, &end) == 0 &&
        g_str_equal(type, "F32") && start >= 0 && start <= end && (size_t)end <= tensors->size &&
        (size_t)(end - start) == length * sizeof(float) &&
        (uintptr_t)(tensors->data + start) % sizeof(float) == 0 &&
        are_finite((const float *)(tensors->data + start), length))
        return (const float *)(tensors->data + start);
    pfx_fail(&tensors->failure, "tensor %s is missing or malformed", name);
    return NULL;
}
