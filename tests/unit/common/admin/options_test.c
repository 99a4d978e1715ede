#include "common/admin/options.h"
#include "common/log.h"
#include "common/text.h"
#include "tests/unit/assertions.h"
#include "tests/unit/suites.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static struct settings {
    bool flag;
    const char *text;
    struct rfs_option_list list;
    uint64_t choice;
    uint64_t count;
    uint64_t mode;
    uint64_t size;
    uint64_t time;
} settings;

#define AT(field) offsetof(struct settings, field)

static const struct rfs_option table[] = {
    { "flag", RFS_OPTION_FLAG, AT(flag), NULL, NULL, 0, 0, "a flag" },
    { "text", RFS_OPTION_TEXT, AT(text), "WORD", NULL, 0, 0, "a word" },
    { "list", RFS_OPTION_LIST, AT(list), "ITEM", NULL, 0, 0, "may repeat" },
    { "choice", RFS_OPTION_CHOICE, AT(choice), "auto|verbs|tcp", "auto", 0, 0, "one of three" },
    { "count", RFS_OPTION_COUNT, AT(count), "N", "4", 1, 64, "how many" },
    { "mode", RFS_OPTION_OCTAL, AT(mode), "MODE", NULL, 0, 0777, "permissions" },
    { "size", RFS_OPTION_SIZE, AT(size), "SIZE", NULL, RFS_MIB, 0, "how much" },
    { "time", RFS_OPTION_TIME, AT(time), "TIME", "500ms", 0, 0, "how long" },
    { 0 },
};

static struct rfs_error error;

static void set_up(void)
{
    settings = (struct settings){ 0 };
    rfs_options_preset(table, &settings);
}

static int parse(char **words, size_t count)
{
    return rfs_options_parse_words(table, &settings, words, (int)count, &error);
}

START_TEST(presets_apply_and_the_rest_is_unset)
{
    assert_json(rfs_options_json(table, &settings),
                "{'flag':false, 'text':null, 'list':[], 'choice':'auto', 'count':4, 'mode':null,"
                "'size':null, 'time':0.5}");
}

START_TEST(words_set_every_type_and_leave_the_others)
{
    char *words[] = { "first",    "--flag",    "second", "--text=a=b", "--list",      "x",
                      "--list=y", "--choice",  "tcp",    "--count=64", "--mode=0444", "--size",
                      "1M",       "--time=2m", "--",     "--flag" };

    ck_assert_int_eq(parse(words, RFS_COUNT_OF(words)), 3);
    ck_assert_str_eq(words[0], "first");
    ck_assert_str_eq(words[1], "second");
    ck_assert_str_eq(words[2], "--flag");
    assert_json(rfs_options_json(table, &settings),
                "{'flag':true, 'text':'a=b', 'list':['x','y'], 'choice':'tcp', 'count':64,"
                "'mode':292, 'size':1048576, 'time':120.0}");
}

START_TEST(a_refusal_names_the_value)
{
    static const struct {
        char *word;
        const char *message;
    } refusals[] = {
        { "--nope=1", "unknown option '--nope'" },
        { "-flag", "unknown option '-flag'" },
        { "-", "unknown option '-'" },
        { "--flag=yes", "takes no value, but got 'yes'" },
        { "--text", "needs a value: WORD" },
        { "--text=", "needs a value: WORD" },
        { "--choice=tc", "'tc' for choice: expected auto|verbs|tcp" },
        { "--count=0", "'0' for count: the least is 1" },
        { "--count=65", "'65' for count: the most is 64" },
        { "--mode=1000", "the most is 0777" },
        { "--size=4k", "the least is 1 MiB" },
        { "--time=soon", "'soon' for time: expected a time" },
    };

    for (size_t i = 0; i < RFS_COUNT_OF(refusals); i++) {
        char *word = refusals[i].word;

        assert_failed(parse(&word, 1), &error, refusals[i].message);
    }
    ck_assert_uint_eq(settings.count, 4);
}

START_TEST(a_list_is_bounded)
{
    for (size_t i = 0; i < RFS_COUNT_OF(settings.list.values); i++)
        ck_assert_int_eq(rfs_options_set(table, &settings, "list", "x", &error), 0);
    assert_failed(rfs_options_set(table, &settings, "list", "x", &error), &error, "at most");
}

START_TEST(help_shows_forms_and_defaults)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    rfs_options_print(table, true, out);
    rfs_options_print(table, false, out);
    fclose(out);
    assert_contains(text, "  --count N ");
    assert_contains(text, "  count=N ");
    assert_contains(text, "how many (default 4)\n");
    free(text);
}

START_TEST(a_list_splits_at_commas_and_at_the_first_equals_sign)
{
    char text[] = ",flag,,text=a=b,size=,=4,";
    char *list = text;
    char *value;

    ck_assert_str_eq(rfs_options_next(&list, &value), "flag");
    ck_assert_ptr_null(value);
    ck_assert_str_eq(rfs_options_next(&list, &value), "text");
    ck_assert_str_eq(value, "a=b");
    ck_assert_str_eq(rfs_options_next(&list, &value), "size");
    ck_assert_str_eq(value, "");
    ck_assert_str_eq(rfs_options_next(&list, &value), "");
    ck_assert_str_eq(value, "4");
    ck_assert_ptr_null(rfs_options_next(&list, &value));
}

static const struct rfs_option typed[] = {
    { "max_rate", RFS_OPTION_RATE, AT(size), "SIZE", .min = RFS_KIB },
    { "cache_size", RFS_OPTION_SIZE, AT(size), "SIZE", .min = 0 },
    { "lease-time", RFS_OPTION_TIME, AT(size), "TIME", .max = 600000000 },
    { "key-file", RFS_OPTION_LIST, AT(list), "FILE", .min = 0 },
    { "cache_dir", RFS_OPTION_TEXT, AT(text), "DIR", .min = 0 },
    { 0 },
};

static void keep_line(void *context, const char *line)
{
    rfs_text_format(context, 256, "%s", line);
}

START_TEST(what_people_type_is_understood_or_explained)
{
    static const struct {
        const char *name;
        const char *value;
        int result;
        uint64_t number;
        const char *said; /* in the warning or the refusal */
    } cases[] = {
        { "max-rate", "10Gbit", 0, 1250000000, NULL },
        { "max_rate", "10Gbps", 0, 1250000000, NULL },
        { "max_rate", "2.5 Gb/s", 0, 312500000, NULL },
        { "max_rate", "1GB/s", 0, RFS_GIB, NULL },
        { "max_rate", "1GB", 0, RFS_GIB, NULL },
        { "max_rate", "10Gb", 0, 10 * RFS_GIB, "write 10Gbit" },
        { "max_rate", "10GBPS", -EINVAL, 0, "such as 10Gbit" },
        { "max_rate", "100", -EINVAL, 0, "as in 100M" },
        { "cache_size", "102400", 0, 102400, "cache_size=102400 means 100 KiB" },
        { "cache_size", "102400B", 0, 102400, NULL },
        { "cache_size", "0", 0, 0, NULL },
        { "cache_size", "1Gb", 0, RFS_GIB, NULL },
        { "lease_time", "30", 0, 30000000, NULL },
        { "lease_time", "500", 0, 500000000, "as in 500ms" },
        { "lease_time", "750", -EINVAL, 0, "as in 750ms" },
        { "key_file", "~/key", -EINVAL, 0, "write the full path" },
        { "key_file", "~ann/key", -EINVAL, 0, "write the full path" },
        { "cache_dir", "~/cache", 0, 0, "write the full path" },
        { "cache_dir", "/a/~", 0, 0, NULL },
    };
    static char logged[256];

    rfs_log_redirect(keep_line, logged);
    for (size_t i = 0; i < RFS_COUNT_OF(cases); i++) {
        const char *said = cases[i].result ? error.message : logged;

        logged[0] = '\0';
        settings.size = 0;
        ck_assert_int_eq(rfs_options_set(typed, &settings, cases[i].name, cases[i].value, &error),
                         cases[i].result);
        ck_assert_uint_eq(settings.size, cases[i].number);
        ck_assert_msg(cases[i].said ? strstr(said, cases[i].said) != NULL : !said[0], "%s: '%s'",
                      cases[i].value, said);
    }
}

RFS_TESTS(options)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, presets_apply_and_the_rest_is_unset);
    tcase_add_test(tests, words_set_every_type_and_leave_the_others);
    tcase_add_test(tests, a_refusal_names_the_value);
    tcase_add_test(tests, what_people_type_is_understood_or_explained);
    tcase_add_test(tests, a_list_is_bounded);
    tcase_add_test(tests, a_list_splits_at_commas_and_at_the_first_equals_sign);
    tcase_add_test(tests, help_shows_forms_and_defaults);
}
