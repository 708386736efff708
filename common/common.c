#include "common/common.h"

#include <unistd.h>

static GQuark error_domain(void) {
    return g_quark_from_static_string("profix");
}

bool pfx_fail(GError **error, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(error_domain(), 0, format, arguments));
    va_end(arguments);
    return false;
}

bool pfx_fail_errno(GError **error, int code, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *what = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_set_error(error, error_domain(), code, "%s: %s", what, g_strerror(code));
    return false;
}

void pfx_close(int fd) {
    if (fd >= 0)
        close(fd);
}

void *pfx_message_new(const ProtobufCMessageDescriptor *type) {
    void *message = g_malloc(type->sizeof_message);

    protobuf_c_message_init(type, message);
    return message;
}

void *pfx_message_copy(const void *message) {
    const ProtobufCMessage *base = message;
    g_autofree uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(base) + 1);
    size_t size = protobuf_c_message_pack(base, packed);

    return protobuf_c_message_unpack(base->descriptor, NULL, size, packed);
}

void pfx_message_free(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}

void *pfx_grow(void *items, size_t count, size_t item_size) {
    bool is_full = (count & (count - 1)) == 0;

    return is_full ? g_realloc_n(items, MAX(2 * count, 1), item_size) : items;
}

json_t *pfx_json_text(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    return json_string(valid);
}

char *pfx_printable(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *printable = g_string_new(NULL);

    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);

        if (g_unichar_isprint(character))
            g_string_append_unichar(printable, character);
        else
            g_string_append_printf(printable, "\\u%04x", character);
    }
    return g_string_free(printable, FALSE);
}

int pfx_compare_u64(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

size_t pfx_count_below(const void *items, size_t count, size_t item_size, uint64_t key) {
    size_t low = 0, high = count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (*(const uint64_t *)((const char *)items + middle * item_size) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void *pfx_range_at(const GArray *ranges, uint64_t key) {
    size_t item_size = g_array_get_element_size((GArray *)ranges);
    size_t started = pfx_count_below(ranges->data, ranges->len, item_size, key + 1);
    uint64_t *range = started ? (uint64_t *)(ranges->data + (started - 1) * item_size) : NULL;

    return range && key - range[0] < range[1] ? range : NULL;
}
