/* What the plugin leaves in an object file.
 *
 * A record holds one source file's IR. Records are not loaded, and their section's name makes
 * tools treat them as debug information.
 *
 * Blocks say where the linker put that file's symbols. Each has a section of its own, which only
 * the code that uses those symbols refers to, so --gc-sections drops both together. They are
 * read-only and hold relative offsets alone, so loading a program costs nothing. */
#pragma once

#include <stdint.h>

#define PFX_RECORD_SECTION ".debug.profix" /* dwz refuses unknown names that begin ".debug_". */
#define PFX_BLOCK_SECTION ".profix"

enum { PFX_RECORD_MAGIC = 0x49584650 /* "PFXI" */, PFX_RECORD_VERSION = 2 };

typedef struct {
    uint32_t words[2];
} PfxRecordKey; /* A hash of the IR. */

/* Followed by zstd-compressed bitcode, padded to four bytes. */
typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t llvm_major;
    uint32_t compressed_size;
    PfxRecordKey key;
} PfxRecordHeader;

/* Followed by the slots. A file has one root block, where its PfxRecordKey comes before them. */
typedef struct {
    uint32_t slots;
    int32_t root; /* From the start of this block, so 0 in the root. */
} PfxBlockHeader;

typedef enum {
    PFX_SLOT_CALL,     /* Where a call of the function goes: itself, or its PLT entry. */
    PFX_SLOT_ADDRESS,  /* The symbol's address. */
    PFX_SLOT_POINTER,  /* A pointer to the symbol, which the dynamic linker fills in. */
    PFX_SLOT_ACCESSOR, /* A function that returns the address of the thread-local variable. */
    PFX_SLOT_KINDS,

    /* Of no symbol. */
    PFX_SLOT_UNWINDER = PFX_SLOT_KINDS, /* A pointer to the program's __register_frame_info. */
    PFX_SLOT_BLOCK,                     /* Another block, which must stay while this one does. */
} PfxSlotKind;

enum { PFX_SLOT_KIND_BITS = 3 };

/* A symbol that the optimiser or the linker removed or changed has no slot. */
typedef struct {
    uint32_t symbol_and_kind;
    int32_t offset; /* From the start of the block. */
} PfxSlot;
