/* A site is `test $imm32,%eax` (A9) or `jmp rel32` (E9). The test ignores its operand, so the
 * displacement can be written in any order behind it; only the opcode byte changes meaning. */
#include "libclient/arch/arch.h"

#include "proto/layout.h"

#include <string.h>

enum { TEST = 0xa9, JUMP = 0xe9, SITE_BYTES = 5, ENDBR_BYTES = 4 };
enum { DISARM, AIM, ARM, STEPS };

const uintptr_t pfx_arch_reach = (uintptr_t)1 << 31;
const size_t pfx_arch_entry_bytes = SITE_BYTES + 1;
const int pfx_arch_patch_steps = STEPS, pfx_arch_aiming_step = AIM;

uintptr_t pfx_arch_find_site(const uint8_t *function) {
    return (uintptr_t)function +
           (memcmp(function, PFX_X86_ENDBR, ENDBR_BYTES) == 0 ? ENDBR_BYTES : 0);
}

bool pfx_arch_is_untouched(uintptr_t site) {
    return memcmp((const void *)site, PFX_X86_ENTRY, SITE_BYTES) == 0;
}

uintptr_t pfx_arch_after_site(uintptr_t site) {
    return site + SITE_BYTES;
}

uintptr_t pfx_arch_aim(uintptr_t site) {
    int32_t displacement;

    memcpy(&displacement, (const uint8_t *)site + 1, sizeof displacement);
    return pfx_arch_after_site(site) + displacement;
}

/* Any other opcode is a debugger's breakpoint, and no step touches it. */
PfxWrite pfx_arch_patch_step(int step, uintptr_t site, uintptr_t target) {
    const uint8_t *code = (const uint8_t *)site;
    int32_t displacement = (int32_t)(target - pfx_arch_after_site(site));
    bool is_aimed = target && pfx_arch_aim(site) == target;
    PfxWrite write = { site, { 0 }, 0 };

    if (step == DISARM && code[0] == JUMP && !is_aimed) {
        write = (PfxWrite){ site, { TEST }, 1 };
    } else if (step == AIM && code[0] == TEST && target && !is_aimed) {
        write = (PfxWrite){ site + 1, { 0 }, sizeof displacement };
        memcpy(write.bytes, &displacement, sizeof displacement);
    } else if (step == ARM && code[0] == TEST && is_aimed) {
        write = (PfxWrite){ site, { JUMP }, 1 };
    }
    return write;
}
