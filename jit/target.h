/* What the worker must know about the CPU's machine code. */
#pragma once

#include "profile/machine_code.h"

#include <llvm-c/Disassembler.h>

LLVMDisasmContextRef pfx_target_disassembler(void);

/* The instruction at the start of @code, without samples. A byte that is none counts as one. */
PfxInstruction pfx_target_decode(LLVMDisasmContextRef disassembler, const uint8_t *code,
                                 size_t size, uint64_t address);

/* Assembly for a function that counts a call in the PfxUnit at @offset and jumps to its target. */
char *pfx_target_unit_thunk(const char *name, size_t offset);

/* If the reference at @text[@at] belongs to an instruction that writes a counter, makes it a NOP.
 */
void pfx_target_silence(uint8_t *text, size_t size, size_t at);

/* The relocation type for a call that needs no stub, given one that may. */
uint32_t pfx_target_direct_call(uint32_t relocation_type);
