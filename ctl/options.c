#include "ctl/options.h"

#include "proto/socket.h"

#include <math.h>
#include <pwd.h>

static GStrv parse(const PfxVerb *verb, char **arguments, const GOptionEntry *entries,
                   const GOptionEntry *more_entries, GError **error) {
    g_autofree char *usage = g_strjoin(" ", verb->name, verb->operands, NULL);
    g_autofree char *program = g_strconcat("profixctl ", verb->name, NULL);
    g_autoptr(GOptionContext) context = g_option_context_new(verb->operands);
    g_autofree char **rest = g_memdup2(arguments, (g_strv_length(arguments) + 1) * sizeof *rest);
    g_autoptr(GStrvBuilder) operands = g_strv_builder_new();
    int count = (int)g_strv_length(arguments);
    bool skipped_separator = false;
    unsigned found = 0;

    g_set_prgname(program);
    g_option_context_set_summary(context, verb->help);
    g_option_context_set_strict_posix(context, verb->max_operands == UINT_MAX);
    if (entries)
        g_option_context_add_main_entries(context, entries, NULL);
    if (more_entries)
        g_option_context_add_main_entries(context, more_entries, NULL);
    char **cursor = rest;
    if (!g_option_context_parse(context, &count, &cursor, error))
        return NULL;

    /* GLib leaves the "--" in when an option-like word follows it. A command keeps its own. */
    for (int i = 1; i < count; i++) {
        if (!skipped_separator && g_str_equal(cursor[i], "--") &&
            (i == 1 || verb->max_operands != UINT_MAX)) {
            skipped_separator = true;
            continue;
        }
        g_strv_builder_add(operands, cursor[i]);
        found++;
    }
    if (found >= verb->min_operands && found <= verb->max_operands)
        return g_strv_builder_end(operands);
    pfx_fail(error, "usage: profixctl %s (see --help)", usage);
    return NULL;
}

GStrv pfx_parse_options(const PfxVerb *verb, char **arguments, const GOptionEntry *entries,
                        GError **error) {
    return parse(verb, arguments, entries, NULL, error);
}

bool pfx_check_name(const char *name, GError **error) {
    return (*name && strlen(name) <= PFX_MAX_NAME) ||
           pfx_fail(error, "a name has 1 to %d bytes", PFX_MAX_NAME);
}

bool pfx_parse_user(const char *text, uint32_t *owner, GError **error) {
    const struct passwd *user = getpwnam(text);
    guint64 number = user ? user->pw_uid : 0;

    if (!user && !g_ascii_string_to_unsigned(text, 10, 0, UINT32_MAX - 1, &number, NULL))
        return pfx_fail(error, "there is no user '%s'", text);
    *owner = number;
    return true;
}

Pfx__Query *pfx_parse_query(const PfxVerb *verb, char **arguments, const GOptionEntry *entries,
                            bool has_period, bool *json, GError **error) {
    g_autofree char *user = NULL, *since = NULL;
    gboolean wants_json = FALSE;
    const GOptionEntry shared[] = {
        { "since", 0, 0, G_OPTION_ARG_FILENAME, &since,
          "Use only the last DURATION, such as 1h or 30m", "DURATION" },
        { "user", 0, 0, G_OPTION_ARG_FILENAME, &user, "As root, ask about this user's program",
          "USER" },
        { "json", 0, 0, G_OPTION_ARG_NONE, &wants_json, "Print JSON", NULL },
        { 0 },
    };
    g_auto(GStrv) operands =
        parse(verb, arguments, entries, has_period ? shared : shared + 1, error);
    g_autoptr(Pfx__Query) query = pfx_message_new(&pfx__query__descriptor);

    if (!operands || (user && !pfx_parse_user(user, &query->owner, error)) ||
        (since && !pfx_parse_duration(since, &query->since_seconds, error)))
        return NULL;
    if (operands[0] && !*operands[0]) {
        pfx_fail(error, "the name is empty");
        return NULL;
    }
    query->name = g_strdup(operands[0] ? operands[0] : "");
    query->function = g_strdup(operands[0] && operands[1] ? g_strstrip(operands[1]) : "");
    query->has_owner = user != NULL;
    *json = wants_json;
    return g_steal_pointer(&query);
}

static double seconds_in(const char *unit) {
    static const struct {
        const char *names[6];
        double seconds;
    } units[] = {
        { { "s", "sec", "secs", "second", "seconds" }, 1 },
        { { "m", "min", "mins", "minute", "minutes" }, 60 },
        { { "h", "hr", "hrs", "hour", "hours" }, 3600 },
        { { "d", "day", "days" }, 86400 },
        { { "w", "week", "weeks" }, 604800 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
        if (g_strv_contains(units[i].names, unit))
            return units[i].seconds;
    return NAN;
}

bool pfx_parse_duration(const char *text, uint64_t *seconds, GError **error) {
    g_autofree char *lower = g_ascii_strdown(text, -1);
    double total = 0;

    for (const char *at = g_strstrip(lower); *at && !isnan(total); at += strspn(at, " ")) {
        g_autofree char *digits = g_strndup(at, strspn(at, "0123456789."));
        char *end;
        double amount = g_ascii_strtod(digits, &end);

        at += strlen(digits);
        at += strspn(at, " ");
        g_autofree char *unit = g_strndup(at, strspn(at, G_CSET_a_2_z));
        at += strlen(unit);
        total += *digits && !*end ? amount * seconds_in(unit) : NAN;
    }
    if (!(total > 0))
        return pfx_fail(error, "'%s' is not a duration; write, for example, 90s, 15m, 1h30m or 2d",
                        text);
    *seconds = (uint64_t)ceil(MIN(total, UINT32_MAX));
    return true;
}

int pfx_parse_choice(const char *option, const char *value, const char *const *choices,
                     GError **error) {
    for (int i = 0; choices[i]; i++)
        if (!value || g_ascii_strcasecmp(value, choices[i]) == 0)
            return i;
    g_autofree char *list = g_strjoinv(", ", (char **)choices);
    pfx_fail(error, "%s '%s' is not one of: %s", option, value, list);
    return -1;
}
