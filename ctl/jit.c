#include "ctl/daemon.h"
#include "ctl/options.h"

bool pfx_verb_jit(const PfxVerb *verb, char **arguments, GError **error) {
    static const char *const actions[] = { "on", "off", "revert", NULL };
    static const char *const results[] = { "The JIT is on for", "The JIT is off for",
                                           "Reverted the optimised code of" };
    g_autofree char *user = NULL;
    gboolean all = FALSE;
    const GOptionEntry entries[] = {
        { "all", 0, 0, G_OPTION_ARG_NONE, &all, "All your programs; as root, everyone's", NULL },
        { "user", 0, 0, G_OPTION_ARG_FILENAME, &user, "As root, this user's programs", "USER" },
        { 0 },
    };
    g_auto(GStrv) operands = pfx_parse_options(verb, arguments, entries, error);
    Pfx__Steer steer = PFX__STEER__INIT;
    g_auto(PfxAnswer) answer = { 0 };
    int action;

    if (!operands || (action = pfx_parse_choice("the action", operands[0], actions, error)) < 0 ||
        (user && !pfx_parse_user(user, &steer.owner, error)))
        return false;
    if (all ? operands[1] != NULL : !operands[1] || !*operands[1])
        return pfx_fail(error, "give either a program's name or --all");
    steer.action = action;
    steer.has_owner = user != NULL;
    steer.name = all ? "" : operands[1];
    if (!pfx_ask(PFX__ENVELOPE__BODY_STEER, &steer, &answer, error))
        return false;

    g_autofree char *subject = pfx_printable(all ? "all programs" : operands[1]);
    printf("%s %s.\n", results[action], subject);
    if (!json_is_true(json_object_get(answer.json, "settled")))
        printf("Some processes have not followed yet; they will as soon as they run.\n");
    return true;
}
