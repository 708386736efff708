#include "jit/target.h"

#include "jit/counting.h"
#include "proto/layout.h"

#include <elf.h>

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
