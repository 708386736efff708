/* What the worker must know about the CPU's machine code. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Assembly for a function that counts a call in the PfxUnit at @offset and jumps to its target. */
char *pfx_target_unit_thunk(const char *name, size_t offset);

/* If the reference at @text[@at] belongs to an instruction that writes a counter, makes it a NOP.
 */
void pfx_target_silence(uint8_t *text, size_t size, size_t at);

/* The relocation type for a call that needs no stub, given one that may. */
uint32_t pfx_target_direct_call(uint32_t relocation_type);
