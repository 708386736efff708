/* What LLVM's C API lacks for analysing, tuning and re-entering loops. Each function only forwards.
 */
#pragma once

#include <llvm-c/Error.h>
#include <llvm-c/TargetMachine.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Analyses of one function, which must not change while they live. */
typedef struct PfxLoops PfxLoops;
PfxLoops *pfx_llvm_loops_new(LLVMValueRef function);
void pfx_llvm_loops_free(PfxLoops *loops);

/* Per call of the function, by its profile or else by static heuristics. */
double pfx_llvm_block_frequency(const PfxLoops *loops, LLVMBasicBlockRef block);
double pfx_llvm_edge_frequency(const PfxLoops *loops, LLVMBasicBlockRef from, LLVMBasicBlockRef to);

unsigned pfx_llvm_loop_depth(const PfxLoops *loops, LLVMBasicBlockRef block);
bool pfx_llvm_loop_contains(const PfxLoops *loops, LLVMBasicBlockRef header,
                            LLVMBasicBlockRef block);
unsigned pfx_llvm_max_trips(PfxLoops *loops, LLVMBasicBlockRef header); /* 0 if unknown. */

uint64_t pfx_llvm_entry_count(LLVMValueRef function); /* 0 without a profile. */

/* Leads the edges from @sources through a new block, and returns it. */
LLVMBasicBlockRef pfx_llvm_split_edges(LLVMBasicBlockRef *sources, size_t count,
                                       LLVMBasicBlockRef target);

void pfx_llvm_erase_unreachable_blocks(LLVMValueRef function);

/* Has the users of @instruction see @value instead on the paths that come from @block. */
void pfx_llvm_add_definition(LLVMValueRef instruction, LLVMBasicBlockRef block, LLVMValueRef value);

/* The clone uses @copies in place of @tables; they get initialisers with the clone's labels. */
LLVMValueRef pfx_llvm_clone_function(LLVMValueRef function, LLVMValueRef *tables,
                                     LLVMValueRef *copies, size_t count);

/* Runs function passes on some functions, at least one, of one module. */
LLVMErrorRef pfx_llvm_run_on_functions(LLVMValueRef *functions, size_t count, const char *passes,
                                       LLVMTargetMachineRef machine);

#ifdef __cplusplus
}
#endif
