/* Compiled code, which any process that runs its binary can load. Counted with g_rc_box. */
#pragma once

#include "store/batch.h"

typedef struct {
    uint64_t id;
    Pfx__Object *object;
    PfxFile *elf; /* To which samples in the code count. */
    double compile_seconds;
} PfxCode;

/* Takes over @object. Returns NULL if that is NULL or malformed. */
PfxCode *pfx_code_new(Pfx__Object *object, PfxFile *binary, double compile_seconds);
void pfx_code_unref(void *code); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxCode, pfx_code_unref)

/* Takes the code out of a worker's @result. */
PfxCode *pfx_code_of_result(Pfx__Result *result, PfxFile *binary, GError **error);

bool pfx_code_is_counting(const PfxCode *code);
uint64_t pfx_code_id(const PfxCode *code);            /* 0 for NULL, the original code. */
PfxGeneration pfx_generation_of(const PfxCode *code); /* Installed just now. */
