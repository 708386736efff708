/* What the plugin leaves in an object file. The linker concatenates one record per source file:
 * a header, the slots, then the module as zstd-compressed bitcode, padded to four bytes.
 * Records are read-only and hold relative offsets alone, so loading a program costs nothing. */
#pragma once

#include <stdint.h>

#define PFX_RECORD_SECTION ".profix"

enum { PFX_RECORD_MAGIC = 0x49584650 /* "PFXI" */, PFX_RECORD_VERSION = 1 };

typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t llvm_major;
    uint32_t slots;
    uint32_t compressed_size;
} PfxRecordHeader;

typedef enum {
    PFX_SLOT_CALL,     /* Where a call of the function goes: itself, or its PLT entry. */
    PFX_SLOT_ADDRESS,  /* The symbol's address. */
    PFX_SLOT_POINTER,  /* A pointer to the symbol, which the dynamic linker fills in. */
    PFX_SLOT_ACCESSOR, /* A function that returns the address of the thread-local variable. */
    PFX_SLOT_UNWINDER, /* Of no symbol: a pointer to the program's __register_frame_info. */
    PFX_SLOT_KINDS,
} PfxSlotKind;

enum { PFX_SLOT_KIND_BITS = 3 };

/* A symbol that the optimiser removed or changed has no slot. */
typedef struct {
    uint32_t symbol_and_kind;
    int32_t offset; /* From the start of the record. */
} PfxSlot;
