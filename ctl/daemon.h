/* One request to the daemon. Where none answers, a private one is started. */
#pragma once

#include "common/common.h"

typedef struct {
    Pfx__Envelope *envelope;
    json_t *json;
    char *private_socket; /* If a private daemon answered. */
} PfxAnswer;

void pfx_answer_clear(PfxAnswer *answer);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PfxAnswer, pfx_answer_clear)

bool pfx_ask(Pfx__Envelope__BodyCase kind, void *request, PfxAnswer *answer, GError **error);
bool pfx_ask_with_files(Pfx__Envelope__BodyCase kind, void *request, const PfxFds *files,
                        PfxAnswer *answer, GError **error);
void pfx_print_json(const json_t *json);
