#include "daemon/tuner/code.h"

#include "daemon/tuner/counters.h"

/* Later code has a higher id. The random part keeps two daemons' ids apart. */
static uint64_t new_id(void) {
    enum { RANDOM_BITS = 10 };

    return (uint64_t)g_get_real_time() << RANDOM_BITS | g_random_int_range(0, 1 << RANDOM_BITS);
}

PfxCode *pfx_code_new(Pfx__Object *object, PfxFile *binary, double compile_seconds) {
    if (!object || !pfx_counter_layout_is_valid(object)) {
        pfx_message_free(object);
        return NULL;
    }
    PfxCode *code = g_rc_box_new(PfxCode);
    int elf = pfx_memfd_sealed("profix-object", object->elf.data, object->elf.len);

    *code =
        (PfxCode){ new_id(), object, pfx_file_new(elf, "[generated]", binary), compile_seconds };
    return code;
}

static void clear_code(void *data) {
    PfxCode *code = data;

    pfx_message_free(code->object);
    pfx_file_unref(code->elf);
}

void pfx_code_unref(void *code) {
    if (code)
        g_rc_box_release_full(code, clear_code);
}

PfxCode *pfx_code_of_result(Pfx__Result *result, PfxFile *binary, GError **error) {
    PfxCode *code = *result->error ? NULL
                                   : pfx_code_new(g_steal_pointer(&result->object), binary,
                                                  result->cpu_seconds);

    if (!code)
        pfx_fail(error, "%s", *result->error ? result->error : "the worker's code is malformed");
    return code;
}

bool pfx_code_is_counting(const PfxCode *code) {
    return code->object->n_counted > 0;
}

uint64_t pfx_code_id(const PfxCode *code) {
    return code ? code->id : 0;
}

PfxGeneration pfx_generation_of(const PfxCode *code) {
    PfxGeneration generation = { .id = (int64_t)code->id,
                                 .time = g_get_real_time() / G_USEC_PER_SEC,
                                 .functions = code->object->functions,
                                 .compile_seconds = code->compile_seconds,
                                 .state = PFX_INSTALLED };

    for (size_t i = 0; i < code->object->n_recipes; i++) {
        g_strlcat(generation.recipes, i > 0 ? "; " : "", sizeof generation.recipes);
        g_strlcat(generation.recipes, code->object->recipes[i], sizeof generation.recipes);
    }
    return generation;
}
