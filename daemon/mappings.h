/* From addresses in a process to offsets in files. */
#pragma once

#include "store/batch.h"

#define PFX_CODE_MEMFD "profix-code"

typedef struct {
    uint64_t image_offset, size, object_offset;
} PfxPlacement;

typedef struct PfxMappings PfxMappings;

typedef struct {
    uint64_t start, end;
} PfxAddressRange;

PfxMappings *pfx_mappings_new(void);
void pfx_mappings_free(PfxMappings *mappings);

/* Reads the executable mappings from @proc_dir and opens their files. @generated lists the
 * generated code that relatives have mapped, and must outlive the mappings. A process that has
 * ended keeps what it had. */
void pfx_mappings_refresh(PfxMappings *mappings, int proc_dir, uid_t owner, PfxAddressRange text,
                          const GPtrArray *generated);

/* Falls back on the mappings before the last change, for samples from before an exec or dlclose. */
bool pfx_mappings_resolve(const PfxMappings *mappings, uint64_t address, PfxStackFrame *frame);

PfxFile *pfx_mappings_executable(const PfxMappings *mappings, int proc_dir); /* Or NULL. */

typedef struct {
    PfxFile *file;
    uint64_t address; /* The lowest of its code. */
} PfxMappedFile;

GArray *pfx_mappings_files(const PfxMappings *mappings); /* Those that could be opened. */
PfxFile *pfx_mappings_file_at(const PfxMappings *mappings, uint64_t address); /* Or NULL. */

/* Takes what is mapped at @address to be linked from @object, by the sorted @placements. It stays
 * in @generated for as long as any process has it. */
void pfx_mappings_identify(PfxMappings *mappings, uint64_t address, PfxFile *object,
                           GArray *placements, GPtrArray *generated);
bool pfx_mappings_hold_code(const PfxMappings *mappings, const PfxFile *object);
