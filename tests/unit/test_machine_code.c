#include "jit/target.h"
#include "tests/unit/test.h"

enum { START = 0x1000, COUNT = 8 };

static const uint8_t loop[] = {
    0x53,                                     /*    push %rbx */
    0x48, 0x8b, 0x05, 0x10, 0x00, 0x00, 0x00, /* 1: mov 16(%rip), %rax */
    0x48, 0xf7, 0xf1,                         /*    div %rcx */
    0x48, 0x89, 0x07,                         /*    mov %rax, (%rdi) */
    0x75, 0xf1,                               /*    jne 1b */
    0xff, 0xd0,                               /*    call *%rax */
    0xc3,                                     /*    ret */
    0x06,                                     /*    no instruction */
};

static void decode(PfxInstruction *code) {
    LLVMDisasmContextRef disassembler = pfx_target_disassembler();
    size_t done = 0;

    for (int i = 0; i < COUNT; done += code[i++].size)
        code[i] = pfx_target_decode(disassembler, loop + done, sizeof loop - done, START + done);
    assert_int_equal(done, sizeof loop);
    LLVMDisasmDispose(disassembler);
}

static void test_instructions_are_told_apart(void **state) {
    const uint32_t kinds[COUNT] = {
        1 << PFX_CODE_STORE | 1 << PFX_CODE_STACK,
        1 << PFX_CODE_LOAD,
        1 << PFX_CODE_SLOW,
        1 << PFX_CODE_STORE,
        1 << PFX_CODE_BRANCH,
        1 << PFX_CODE_CALL | 1 << PFX_CODE_INDIRECT,
        1 << PFX_CODE_JUMP,
    };
    PfxInstruction code[COUNT];

    decode(code);
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(code[i].kinds, kinds[i]);
        assert_int_equal(code[i].target, i == 4 ? START + 1 : 0);
    }
}

static void test_a_stall_counts_for_its_whole_stretch_and_skids_back(void **state) {
    const uint32_t stretches[COUNT] = { 0, 1, 1, 1, 1, 5, 5, 7 };
    PfxInstruction code[COUNT];

    decode(code);
    code[1].samples = 4;
    code[3].samples = 36;
    pfx_find_stretches(code, COUNT);
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(code[i].stretch, stretches[i]);
        assert_float_equal(code[i].density.mean, stretches[i] == 1 ? 10 : 0, 0);
        assert_float_equal(code[i].density.even, stretches[i] == 1 ? 4 : 0, 0);
        assert_float_equal(code[i].density.trimmed, stretches[i] == 1 ? 4.0 / 3 : 0, 1e-6);
        assert_float_equal(code[i].density.floor, stretches[i] == 1 ? 5 : 0, 0);
        assert_float_equal(code[i].skid_samples, ((float[COUNT]){ 2, 0, 36, 0, 2 })[i], 0);
    }
    assert_int_equal(code[3].kinds_before, 1 << PFX_CODE_SLOW);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_instructions_are_told_apart),
        cmocka_unit_test(test_a_stall_counts_for_its_whole_stretch_and_skids_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
