#include "profile/machine_code.h"

#include <math.h>

/* The index of the instruction that number @from jumps to, or @count. */
static size_t target_of(const PfxInstruction *code, size_t count, size_t from) {
    if (!code[from].target)
        return count;
    size_t to = pfx_count_below(code, count, sizeof *code, code[from].target);

    return to < count && code[to].address == code[from].target ? to : count;
}

static bool falls_into(const PfxInstruction *code, size_t index) {
    return index > 0 && !pfx_is(&code[index - 1], PFX_CODE_JUMP);
}

static void measure(PfxInstruction *stretch, size_t count) {
    enum { RETIRE_WIDTH = 8 };
    double samples = 0, roots = 0, most = 0, recent = 0, least = INFINITY;

    for (size_t i = 0; i < count; i++) {
        samples += stretch[i].samples;
        roots += sqrtf(stretch[i].samples) / (double)count;
        most = MAX(most, stretch[i].samples);
        recent += stretch[i].samples - (i < RETIRE_WIDTH ? 0.0 : stretch[i - RETIRE_WIDTH].samples);
        if (i + 1 >= MIN(count, RETIRE_WIDTH))
            least = CLAMP(recent, 0, least);
    }
    for (size_t i = 0; i < count; i++)
        stretch[i].density = (PfxDensity){ (float)(samples / (double)count), (float)(roots * roots),
                                           (float)((samples - most) / (double)MAX(count - 1, 1)),
                                           (float)(least / RETIRE_WIDTH) };
}

void pfx_find_stretches(PfxInstruction *code, size_t count) {
    g_autofree uint32_t *jumps_to = g_new0(uint32_t, count + 1);
    size_t start = 0;

    for (size_t i = 0; i < count; i++)
        jumps_to[target_of(code, count, i)]++;
    for (size_t i = 0; i < count; i++) {
        size_t target = target_of(code, count, i);
        bool is_landing = jumps_to[i] > 0 || !falls_into(code, i);

        if (i > 0 && (is_landing || pfx_is(&code[i - 1], PFX_CODE_BRANCH))) {
            measure(code + start, i - start);
            start = i;
        }
        code[i].stretch = start;
        code[i].kinds_before = is_landing ? 1U << PFX_CODE_JUMP : code[i - 1].kinds;
        if (falls_into(code, i))
            code[i - 1].skid_samples += code[i].samples / (float)(jumps_to[i] + 1);
        if (target < count)
            code[i].skid_samples +=
                code[target].samples / (float)(jumps_to[target] + falls_into(code, target));
    }
    if (count > 0)
        measure(code + start, count - start);
}
