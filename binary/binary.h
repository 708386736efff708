/* An ELF file: an executable, a library, or an object that the JIT compiled. */
#pragma once

#include "common/common.h"

#include <elfutils/libdw.h>

typedef struct PfxBinary PfxBinary;

typedef struct {
    uint64_t offset; /* In the file. */
    uint64_t size;
    const char *name;
} PfxElfSymbol;

/* Does not take over @fd. Looks for no other file. */
PfxBinary *pfx_binary_open(int fd, GError **error);
void pfx_binary_free(PfxBinary *binary);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxBinary, pfx_binary_free)

/* Returns the contents, or NULL. */
const void *pfx_binary_section(PfxBinary *binary, const char *name, size_t *size,
                               uint64_t *address);

/* The link address of code at a file offset, or UINT64_MAX. */
uint64_t pfx_binary_address(const PfxBinary *binary, uint64_t offset);

const GArray *pfx_binary_functions(const PfxBinary *binary); /* PfxElfSymbol, by offset. */
const PfxElfSymbol *pfx_binary_function_at(const PfxBinary *binary, uint64_t offset);

Dwarf *pfx_binary_dwarf(PfxBinary *binary); /* NULL without debug information. */

/* The source function's name, without the suffixes that compilers give to clones. */
char *pfx_demangle(const char *symbol);
