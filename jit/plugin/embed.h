#pragma once

#include <llvm-c/Types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct PfxSnapshot PfxSnapshot;

/* Before any optimisation: undoes what the line tables that we asked for would do to the graphs. */
void pfx_forget_loop_locations(LLVMModuleRef module);

/* Saves the module, and keeps the optimiser from doing what would break code that is compiled
 * from the saved copy later. Returns NULL for a module that Profix cannot serve. */
PfxSnapshot *pfx_snapshot_take(LLVMModuleRef module);

/* After optimisation: makes entries patchable and adds the record. Frees @snapshot, or takes NULL.
 */
void pfx_snapshot_embed(PfxSnapshot *snapshot, LLVMModuleRef module);

#ifdef __cplusplus
}
#endif
