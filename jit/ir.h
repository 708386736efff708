/* Small conveniences over LLVM's C API, shared by the plugin and the worker. */
#pragma once

#include "jit/bridge.h"

#include <llvm-c/Comdat.h>
#include <llvm-c/Core.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is declared. */
#define PFX_EACH_FUNCTION(f, module)                                                               \
    for (LLVMValueRef f = LLVMGetFirstFunction(module); f; f = LLVMGetNextFunction(f))
#define PFX_EACH_BLOCK(b, function)                                                                \
    for (LLVMBasicBlockRef b = LLVMGetFirstBasicBlock(function); b; b = LLVMGetNextBasicBlock(b))
#define PFX_EACH_INSTRUCTION(i, block)                                                             \
    for (LLVMValueRef i = LLVMGetFirstInstruction(block); i; i = LLVMGetNextInstruction(i))
#define PFX_EACH_USE(u, value) for (LLVMUseRef u = LLVMGetFirstUse(value); u; u = LLVMGetNextUse(u))
/* NOLINTEND(bugprone-macro-parentheses) */

#ifdef __cplusplus
extern "C" {
#endif

void *pfx_ir_allocate(size_t count, size_t size); /* Zeroed, and never NULL. */

/* Every function, variable, alias and ifunc. A symbol's number is its place in this array, which
 * bitcode preserves. The caller frees it. */
LLVMValueRef *pfx_ir_symbols(LLVMModuleRef module, size_t *count);

const char *pfx_ir_name(LLVMValueRef value);
void pfx_ir_rename(LLVMValueRef value, const char *name);
bool pfx_ir_is_reserved(LLVMValueRef global); /* Intrinsics, llvm.used and the like. */
bool pfx_ir_is_local(LLVMValueRef global);
bool pfx_ir_is_defined_here(LLVMValueRef global); /* Not just a copy for inlining. */
bool pfx_ir_is_code(LLVMValueRef global);
bool pfx_ir_is_thread_local(LLVMValueRef global);
bool pfx_ir_is_call(LLVMValueRef instruction); /* A call or an invoke. */
bool pfx_ir_calls(LLVMValueRef instruction, const char *name_prefix);
bool pfx_ir_calls_dynamic_linker(LLVMValueRef instruction); /* Which looks at its caller. */
bool pfx_ir_has_module_flag(LLVMModuleRef module, const char *name);
bool pfx_ir_is_for_lto(LLVMModuleRef module); /* Thin or full. */

LLVMAttributeRef pfx_ir_attribute(LLVMContextRef context, const char *name, uint64_t value);
void pfx_ir_add_attribute(LLVMValueRef function, const char *name, uint64_t value);
bool pfx_ir_has_attribute(LLVMValueRef function, const char *name);

#ifdef __cplusplus
}
#endif
char *pfx_ir_string_attribute(LLVMValueRef function, const char *name); /* "" if absent. Free it. */
