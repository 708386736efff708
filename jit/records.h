/* Reads what the plugin left in a linked binary. */
#pragma once

#include "binary/binary.h"
#include "jit/record.h"

typedef struct {
    uint32_t symbol;
    PfxSlotKind kind;
    uint64_t address; /* A link address. */
} PfxLinkedSlot;

typedef struct {
    const void *compressed; /* Points into the binary. */
    size_t compressed_size;
    GArray *slots; /* PfxLinkedSlot, from all of the source file's blocks. */
} PfxRecord;

bool pfx_has_records(PfxBinary *binary);                      /* Even if their IR was stripped. */
bool pfx_check_profilable(PfxBinary *binary, GError **error); /* It has IR and line tables. */

/* A PfxRecord for each source file of which the linker kept any code, in link order. */
GPtrArray *pfx_read_records(PfxBinary *binary, GError **error);
