/* Owns all generated code. An image is never unmapped, because a stack may still refer to it. */
#pragma once

#include "libclient/client.h"
#include "proto/layout.h"

/* A patchable entry, and where it should jump; 0 leaves it running the original code. */
typedef struct {
    uintptr_t site, target;
} PfxRoute;

typedef struct PfxImage {
    struct PfxImage *older;
    uint32_t id;
    uint8_t *text;
    size_t text_size;
    uint8_t *counting_text, *quiet_text; /* The twins of counting code, mapped elsewhere. */
    PfxRoute *entries;
    size_t entry_count;
    PfxRoute unit_thunks[PFX_MAX_UNITS]; /* A site of 0 is a unit that cannot be patched. */
    size_t unit_count;
    PfxUnit *units;
    void *unwinder_state[2][16]; /* libgcc's struct object, with room to spare. */
} PfxImage;

void pfx_image_prepare(void); /* On one of the program's threads, since it allocates. */
int pfx_image_reserve(const Pfx__Reserve *command, Pfx__Outcome *outcome);
int pfx_image_load(const Pfx__Image *command, const PfxFds *fds, Pfx__Outcome *outcome);
const PfxImage *pfx_image_find(uint32_t id);

/* Puts one twin in the text's place, at once for all threads. Safe in the child of a fork. */
int pfx_image_set_counting(const PfxImage *image, bool counting);

/* For replies. Both allocate with malloc(); the second returns @code. */
void *pfx_new_message(const ProtobufCMessageDescriptor *type);
int pfx_outcome_fail(Pfx__Outcome *outcome, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
