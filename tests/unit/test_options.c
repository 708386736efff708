#include "ctl/options.h"
#include "tests/unit/test.h"

static void test_durations_as_people_type_them(void **state) {
    static const struct {
        const char *text;
        uint64_t seconds;
    } cases[] = {
        { "90s", 90 },
        { "15m", 900 },
        { "1h30m", 5400 },
        { "1h 30min", 5400 },
        { " 2 Days\r\n", 172800 },
        { "1.5h", 5400 },
        { "1H", 3600 },
        { "0.2s", 1 },
        { "1w", 604800 },
        { "99999999999999999999999d", UINT32_MAX },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        uint64_t seconds = 0;

        assert_true(pfx_parse_duration(cases[i].text, &seconds, NULL));
        assert_int_equal(seconds, cases[i].seconds);
    }
}

static void test_what_is_no_duration_is_named(void **state) {
    static const char *const cases[] = { "",       "60", "h",  "-1h",  "1,5h",
                                         "1.2.3s", "0s", "1y", "1h30", "1e3s" };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *quoted = g_strdup_printf("'%s' is not a duration", cases[i]);
        g_autoptr(GError) error = NULL;

        assert_false(pfx_parse_duration(cases[i], &(uint64_t){ 0 }, &error));
        assert_contains(error->message, quoted);
    }
}

static void assert_command(const char *line, const char *expected) {
    static const PfxVerb run = { "run", NULL, "-- COMMAND...", 1, UINT_MAX, "" };
    gboolean flag = FALSE;
    const GOptionEntry entries[] = { { "flag", 0, 0, G_OPTION_ARG_NONE, &flag, "", NULL }, { 0 } };
    g_auto(GStrv) arguments = g_strsplit(line, " ", -1);
    g_auto(GStrv) command = pfx_parse_options(&run, arguments, entries, NULL);

    assert_non_null(command);
    g_autofree char *joined = g_strjoinv(" ", command);
    assert_string_equal(joined, expected);
}

static void test_a_command_keeps_its_own_options_and_separators(void **state) {
    assert_command("run -- ls", "ls");
    assert_command("run --flag -- ls --flag -l", "ls --flag -l");
    assert_command("run ls --flag", "ls --flag");
    assert_command("run -- git log -- file", "git log -- file");
    assert_command("run git log -- file", "git log -- file");
    assert_command("run -- app --help --", "app --help --");
}

static void test_text_from_binaries_cannot_steer_a_terminal(void **state) {
    g_autofree char *printable = pfx_printable("a\033[2J\n\xc2\x9b\xff caf\xc3\xa9");

    assert_string_equal(printable, "a\\u001b[2J\\u000a\\u009b\xef\xbf\xbd caf\xc3\xa9");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_durations_as_people_type_them),
        cmocka_unit_test(test_what_is_no_duration_is_named),
        cmocka_unit_test(test_a_command_keeps_its_own_options_and_separators),
        cmocka_unit_test(test_text_from_binaries_cannot_steer_a_terminal),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
