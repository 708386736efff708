/* Command lines, and the options that several verbs share. */
#pragma once

#include "ctl/verbs.h"

/* Returns the operands. A verb without an upper limit takes options only before the first. */
GStrv pfx_parse_options(const PfxVerb *verb, char **arguments, const GOptionEntry *entries,
                        GError **error);

/* The same for a verb that queries: adds --json and --user, with @has_period also --since, and
 * fills in those and the name. Returns a heap message. */
Pfx__Query *pfx_parse_query(const PfxVerb *verb, char **arguments, const GOptionEntry *entries,
                            bool has_period, bool *json, GError **error);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pfx__Query, pfx_message_free)

bool pfx_check_name(const char *name, GError **error);
bool pfx_parse_user(const char *text, uint32_t *owner, GError **error); /* A name or a number. */

/* "90s", "15m", "1h30m", "2 days" and the like. */
bool pfx_parse_duration(const char *text, uint64_t *seconds, GError **error);

/* The index of @value in @choices, which ends with NULL; 0 for a NULL value, and -1 on error. */
int pfx_parse_choice(const char *option, const char *value, const char *const *choices,
                     GError **error);
