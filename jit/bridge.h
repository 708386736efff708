/* The parts of LLVM that its C API lacks. Each function forwards to one LLVM facility. */
#pragma once

#include <llvm-c/Types.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A reference that turns NULL when its value is deleted, and does not follow replacements. */
typedef struct PfxWatch PfxWatch;
PfxWatch *pfx_llvm_watch(LLVMValueRef value);
LLVMValueRef pfx_llvm_unwatch(PfxWatch *watch); /* Frees @watch. */

/* Adds to llvm.compiler.used, after which the optimiser assumes unseen readers and writers. */
typedef struct PfxPins PfxPins;
PfxPins *pfx_llvm_pin(LLVMModuleRef module, LLVMValueRef *globals, size_t count);
void pfx_llvm_unpin(LLVMModuleRef module, PfxPins *pins); /* Frees @pins. */

/* As `#pragma clang section` does. A real section would keep ThinLTO from importing its users. */
void pfx_llvm_suggest_section(LLVMValueRef constant, const char *section);

LLVMValueRef pfx_llvm_dso_local_equivalent(LLVMValueRef function);
bool pfx_llvm_is_dso_local(LLVMValueRef global);
void pfx_llvm_set_dso_local(LLVMValueRef global, bool local);
bool pfx_llvm_is_weak(LLVMValueRef global); /* Its linkage lets a different one replace it. */
bool pfx_llvm_is_used(LLVMValueRef global); /* By anything but dead constants. */
bool pfx_llvm_is_address_taken(LLVMValueRef function);
bool pfx_llvm_is_library_function(LLVMValueRef function);
bool pfx_llvm_calls_may_vanish(LLVMValueRef function); /* By being merged, or found dead. */
void pfx_llvm_clear_attributes(LLVMValueRef function);
void pfx_llvm_delete_body(LLVMValueRef function);
void pfx_llvm_erase(LLVMValueRef global);
bool pfx_llvm_materialize(LLVMModuleRef module);

/* Keeps only the module flags named in @kept, a list that ends with NULL. */
void pfx_llvm_keep_flags(LLVMModuleRef module, const char *const *kept);

/* Afterwards, instructions use @global directly, not through constant expressions. */
void pfx_llvm_expand_expressions_of(LLVMValueRef global);

/* Leaves block addresses alone and, with @keep_calls, direct calls too. */
void pfx_llvm_replace_uses(LLVMValueRef function, LLVMValueRef replacement, bool keep_calls);

/* Adds an empty block that runs in place of @instruction if @condition holds, and returns its end.
 */
LLVMValueRef pfx_llvm_add_bypass(LLVMValueRef instruction, LLVMValueRef condition, uint64_t taken,
                                 uint64_t not_taken);

bool pfx_llvm_has_only_line_tables(LLVMModuleRef module);

const char *pfx_llvm_file_md5(LLVMMetadataRef file, size_t *length); /* Hexadecimal, or empty. */

/* Of a DILocation. The name is the linkage name, and is not terminated. */
const char *pfx_llvm_location_function(LLVMMetadataRef location, size_t *length);
unsigned pfx_llvm_location_discriminator(LLVMMetadataRef location);
unsigned pfx_llvm_base_discriminator(unsigned discriminator);
unsigned pfx_llvm_duplication_factor(unsigned discriminator);

typedef struct {
    double frequency; /* Relative to the entry, from LLVM's static heuristics. */
    unsigned loop_depth;
    bool is_loop_header;
} PfxBlockEstimate;
void pfx_llvm_estimate_blocks(LLVMValueRef function, PfxBlockEstimate *estimates);

/* Runs profi. Block 0 is the entry; @edges holds pairs. Counts that are not @known are ignored. */
void pfx_llvm_infer_flow(uint64_t *counts, const bool *known, size_t blocks, const uint32_t *edges,
                         size_t edge_count);

/* Writes indexed IR-level profiles. Add a record, then each of its value sites in order. */
typedef struct PfxProfdata PfxProfdata;
PfxProfdata *pfx_llvm_profdata_new(void);
void pfx_llvm_profdata_add(PfxProfdata *profdata, const char *name, uint64_t hash,
                           const uint64_t *counters, size_t count);
void pfx_llvm_profdata_add_site(PfxProfdata *profdata, unsigned kind,
                                const uint64_t *values_and_counts, size_t pairs);
LLVMMemoryBufferRef pfx_llvm_profdata_finish(PfxProfdata *profdata); /* Frees @profdata. */
uint64_t pfx_llvm_profile_name_hash(const char *name);

/* What a profile saw at a value site of that @kind, commonest first. Returns how many it wrote. */
typedef struct {
    uint64_t value, count;
} PfxSeenValue;
size_t pfx_llvm_seen_values(LLVMValueRef site, unsigned kind, PfxSeenValue *values, size_t capacity,
                            uint64_t *total);

/* Runs the pass behind -fprofile-use, on a profile in memory. */
void pfx_llvm_apply_profile(LLVMModuleRef module, LLVMMemoryBufferRef profdata);

#ifdef __cplusplus
}
#endif
