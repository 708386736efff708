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

/* Fields of an answer; 0 or empty if absent. Names come from binaries, so print only the last. */
double pfx_json_number(const json_t *object, const char *key);
const char *pfx_json_string(const json_t *object, const char *key);
char *pfx_json_printable(const json_t *object, const char *key);
