#pragma once

#include "common/common.h"

typedef struct PfxVerb PfxVerb;

/* @arguments begins with the verb's name. */
typedef bool PfxVerbFunction(const PfxVerb *verb, char **arguments, GError **error);

struct PfxVerb {
    const char *name;
    PfxVerbFunction *run;
    const char *operands;
    unsigned min_operands, max_operands;
    const char *help;
};

PfxVerbFunction pfx_verb_flags, pfx_verb_run, pfx_verb_attach, pfx_verb_detach, pfx_verb_status,
    pfx_verb_top, pfx_verb_show, pfx_verb_export, pfx_verb_import, pfx_verb_jit, pfx_verb_doctor;
