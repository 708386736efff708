#include "jit/target.h"

#include "jit/counting.h"
#include "proto/layout.h"

#include <elf.h>
#include <llvm-c/Target.h>

LLVMDisasmContextRef pfx_target_disassembler(void) {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeDisassembler();
    return LLVMCreateDisasm("x86_64", NULL, 0, NULL, NULL);
}

/* From AT&T syntax, where the destination comes last. */
static uint32_t kinds_of(const char *text) {
    bool is_call = strstr(text, "\tcall"), is_jump = strstr(text, "\tjmp");
    bool is_push = strstr(text, "\tpush"), is_pop = strstr(text, "\tpopq");
    bool has_memory = strchr(text, '(') && !strstr(text, "\tlea");
    bool writes_memory = has_memory && g_str_has_suffix(text, ")") && !is_call && !is_jump &&
                         !strstr(text, "\tcmp") && !strstr(text, "\ttest");
    const bool is[PFX_CODE_KINDS] = {
        [PFX_CODE_LOAD] = is_pop || (has_memory && !(writes_memory && strstr(text, "mov"))),
        [PFX_CODE_STORE] = is_push || writes_memory,
        [PFX_CODE_STACK] = is_push || is_pop || strstr(text, "%rsp"),
        [PFX_CODE_VECTOR] = strstr(text, "mm"),
        [PFX_CODE_SLOW] = strstr(text, "div") || strstr(text, "sqrt") || strstr(text, "lock") ||
                          strstr(text, "\trep"),
        [PFX_CODE_CALL] = is_call,
        [PFX_CODE_BRANCH] = !is_jump && strstr(text, "\tj"),
        [PFX_CODE_JUMP] = is_jump || strstr(text, "\tret") || strstr(text, "\tud2"),
        [PFX_CODE_INDIRECT] = strchr(text, '*'),
    };
    uint32_t kinds = 0;

    if (strstr(text, "\tnop"))
        return 1U << PFX_CODE_PADDING;
    for (int kind = 0; kind < PFX_CODE_KINDS; kind++)
        kinds |= (uint32_t)is[kind] << kind;
    return kinds;
}

PfxInstruction pfx_target_decode(LLVMDisasmContextRef disassembler, const uint8_t *code,
                                 size_t size, uint64_t address) {
    char text[128] = "";
    size_t length =
        LLVMDisasmInstruction(disassembler, (uint8_t *)code, size, address, text, sizeof text);
    const char *jump = strstr(text, "\tj"), *distance = jump ? strchr(jump + 1, '\t') : NULL;

    text[strcspn(text, "#")] = '\0';
    PfxInstruction instruction = { address, MAX(length, 1), .kinds = kinds_of(g_strchomp(text)) };
    if (distance && !pfx_is(&instruction, PFX_CODE_INDIRECT))
        instruction.target = address + length + g_ascii_strtoll(distance, NULL, 0);
    return instruction;
}

char *pfx_target_unit_thunk(const char *name, size_t offset) {
    g_autofree char *quoted = g_strescape(name, NULL);

    return g_strdup_printf(".text\n.globl \"%s\"\n.p2align 4\n\"%s\":\n"
                           "lock incq " PFX_COUNTERS_SYMBOL "+%zu(%%rip)\n"
                           "notrack jmp *" PFX_COUNTERS_SYMBOL "+%zu(%%rip)\n"
                           ".size \"%s\", .-\"%s\"\n",
                           quoted, quoted, offset + offsetof(PfxUnit, calls),
                           offset + offsetof(PfxUnit, target), quoted, quoted);
}

/* A counter update is REX.W, an opcode, ModRM, the 4-byte displacement and perhaps a byte. */
void pfx_target_silence(uint8_t *text, size_t size, size_t at) {
    enum {
        ADD = 0x01,
        ADC = 0x11,
        SBB = 0x19,
        SUB = 0x29,
        WITH_BYTE = 0x83,
        MOV = 0x89,
        INC = 0xff
    };
    static const uint8_t nop7[] = { 0x0f, 0x1f, 0x80, 0, 0, 0, 0 };
    static const uint8_t nop8[] = { 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0 };

    if (at < 3 || at + 5 > size || (text[at - 3] & 0xf8) != 0x48)
        return;
    switch (text[at - 2]) {
    case ADD:
    case ADC:
    case SBB:
    case SUB:
    case MOV:
    case INC:
        memcpy(&text[at - 3], nop7, sizeof nop7);
        break;
    case WITH_BYTE:
        memcpy(&text[at - 3], nop8, sizeof nop8);
        break;
    default:
        break;
    }
}

uint32_t pfx_target_direct_call(uint32_t relocation_type) {
    return relocation_type == R_X86_64_PLT32 ? R_X86_64_PC32 : relocation_type;
}
