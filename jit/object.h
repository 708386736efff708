/* Reads the object files that the code generator wrote. They are ours, so they are well formed. */
#pragma once

#include "common/common.h"

#include <elf.h>

#define PFX_ESCAPES_SYMBOL "profix.escapes" /* The image's PfxEscapes. */

typedef struct {
    const Elf64_Shdr *sections;
    size_t section_count;
    const Elf64_Sym *symbols;
    size_t symbol_count;
    const char *section_names, *symbol_names;
} PfxElfObject;

PfxElfObject pfx_object_parse(const Pfx__Object *object);

/* Bounds on the linked text and data, with the linker's stubs, and on the whole image. */
uint64_t pfx_object_part_size(const Pfx__Object *object, bool text);
uint64_t pfx_object_image_size(const Pfx__Object *object);
uint64_t pfx_round_to_pages(uint64_t size);

typedef bool PfxNameVisitor(const char *name, void *data, GError **error);
bool pfx_object_each_undefined(const Pfx__Object *object, PfxNameVisitor *visit, void *data,
                               GError **error);
