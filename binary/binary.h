/* An ELF file: an executable, a library, or an object that the JIT compiled. */
#pragma once

#include "common/common.h"

#include <elfutils/libdw.h>

typedef struct PfxBinary PfxBinary;

typedef struct {
    uint64_t offset; /* In the file. */
    uint64_t size;
    const char *name;
    const char *file; /* Of a static function, its source file's name; otherwise NULL. */
    uint32_t unit;    /* Likewise a number for that file, or 0. */
} PfxElfSymbol;

/* Does not take over @fd. Looks for no other file. */
PfxBinary *pfx_binary_open(int fd, GError **error);
void pfx_binary_free(PfxBinary *binary);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxBinary, pfx_binary_free)

/* Each is empty if the binary has none. The caller frees the first, which is hexadecimal. */
char *pfx_binary_build_id(const PfxBinary *binary);
const char *pfx_binary_debug_link(const PfxBinary *binary);

/* Adds the symbols, DWARF and sections that were moved to a separate file. @fd must stay open. */
bool pfx_binary_add_debug_file(PfxBinary *binary, int fd, GError **error);

/* The @size bytes of code at a link address, or NULL. */
const void *pfx_binary_code(const PfxBinary *binary, uint64_t address, size_t size);
bool pfx_binary_is_plt(const PfxBinary *binary, uint64_t address);

/* From the names that it offers to the dynamic linker to link addresses. It points into @binary. */
GHashTable *pfx_binary_exports(const PfxBinary *binary);

/* Returns the contents, or NULL. */
const void *pfx_binary_section(PfxBinary *binary, const char *name, size_t *size,
                               uint64_t *address);

/* Between the file offset of code and its link address. UINT64_MAX where there is no code. */
uint64_t pfx_binary_address(const PfxBinary *binary, uint64_t offset);
uint64_t pfx_binary_offset(const PfxBinary *binary, uint64_t address);

uint64_t pfx_binary_text_offset(const PfxBinary *binary); /* Of its first executable segment. */

bool pfx_binary_is_stripped(const PfxBinary *binary); /* And has no debug file to make up for it. */
const GArray *pfx_binary_functions(const PfxBinary *binary); /* PfxElfSymbol, by offset. */
const PfxElfSymbol *pfx_binary_function_at(const PfxBinary *binary, uint64_t offset);

Dwarf *pfx_binary_dwarf(PfxBinary *binary); /* NULL without debug information. */
