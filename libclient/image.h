/* Owns all generated code. An image is never unmapped, because a stack may still refer to it. */
#pragma once

#include "libclient/module.h"
#include "proto/layout.h"

enum { PFX_MAX_CODE_BYTES = 128 << 20 }; /* Of all images together. */

struct PfxImage {
    PfxImage *older;
    uint32_t id;
    uint64_t code;
    PfxModule *module;
    uint8_t *text;
    size_t text_size;
    uint8_t *counting_text, *quiet_text; /* The twins of counting code, mapped elsewhere. */
    PfxRoute *entries;
    size_t entry_count;
    PfxRoute unit_thunks[PFX_MAX_UNITS]; /* A site of 0 is a unit that cannot be patched. */
    size_t unit_count;
    PfxUnit *units;
    PfxEscapes *escapes;
    size_t escape_count;
    bool is_rescued;             /* Some loop has a continuation. */
    void *unwinder_state[2][16]; /* libgcc's struct object, with room to spare. */
};

void pfx_image_prepare(void); /* On one of the program's threads, since it allocates. */
int pfx_image_reserve(const Pfx__Reserve *command, Pfx__Outcome *outcome);
int pfx_image_load(const Pfx__Image *command, const PfxFds *fds, Pfx__Outcome *outcome);
const PfxImage *pfx_image_find(uint32_t id);
int pfx_image_list(Pfx__Hello *hello); /* Fills in its images, with one block from malloc(). */

/* Puts one twin in the text's place, at once for all threads. */
int pfx_image_set_counting(const PfxImage *image, bool counting);
void pfx_image_arm_escapes(const PfxImage *image, bool armed);

/* For replies. Both allocate with malloc(); the second returns @code. */
void *pfx_new_message(const ProtobufCMessageDescriptor *type);
int pfx_outcome_fail(Pfx__Outcome *outcome, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
