/* Conventions shared by everything but libprofixclient and the plugin. */
#pragma once

#include "proto/job.pb-c.h"
#include "proto/wire.h"

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define PFX_NS_PER_MS UINT64_C(1000000)
#define PFX_NS_PER_S UINT64_C(1000000000)

/* Both set @error and return false. The second appends the text for errno value @code. */
bool pfx_fail(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
bool pfx_fail_errno(GError **error, int code, const char *format, ...) G_GNUC_PRINTF(3, 4);

typedef int PfxFd; /* g_auto(PfxFd) closes it. */
void pfx_close(int fd);
G_DEFINE_AUTO_CLEANUP_FREE_FUNC(PfxFd, pfx_close, -1)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PfxFds, pfx_fds_close)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* Heap messages own their fields, exactly like those that protobuf-c unpacks. */
void *pfx_message_new(const ProtobufCMessageDescriptor *type);
void *pfx_message_copy(const void *message);
void pfx_message_free(void *message);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pfx__Envelope, pfx_message_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pfx__FunctionCounts, pfx_message_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pfx__Job, pfx_message_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pfx__Result, pfx_message_free)

/* Appends @item to the repeated @field of a heap message and yields it. Capacity is the next
 * power of two, so the field must have been filled by this macro alone. */
#define PFX_APPEND(message, field, item)                                                           \
    ((message)->field =                                                                            \
         pfx_grow((message)->field, (message)->n_##field, sizeof(__typeof__(*(message)->field))),  \
     (message)->field[(message)->n_##field++] = (item))
void *pfx_grow(void *items, size_t count, size_t item_size);

/* A JSON string from bytes that need not be UTF-8. */
json_t *pfx_json_text(const char *text);

/* A copy of @text with whatever a terminal would act on written as escapes. */
char *pfx_printable(const char *text);

/* Orders uint64_t values, and structs that begin with one. */
int pfx_compare_u64(const void *left, const void *right);

/* The number of items whose leading uint64_t is below @key, in an array sorted by it. */
size_t pfx_count_below(const void *items, size_t count, size_t item_size, uint64_t key);

/* In a sorted array of structs that begin with a uint64_t start and size, the one around @key. */
void *pfx_range_at(const GArray *ranges, uint64_t key);

/* Marks a sample in text that the program had moved off its file, as onto huge pages. The offset
 * then counts from the first executable segment, whose place in the file only a worker can read. */
#define PFX_MOVED_TEXT (UINT64_C(1) << 62)

static inline uint64_t pfx_file_offset(uint64_t offset, uint64_t text_offset) {
    return offset >= PFX_MOVED_TEXT ? offset - PFX_MOVED_TEXT + text_offset : offset;
}

/* Links the file at @path into the program as the bytes from name to name_end. */
#define PFX_EMBED(name, path)                                                                      \
    __asm__(".pushsection .rodata\n.balign 8\n" #name ": .incbin \"" path "\"\n" #name             \
            "_end:\n.popsection");                                                                 \
    extern const char name[], name##_end[] /* NOLINT(bugprone-macro-parentheses) */
