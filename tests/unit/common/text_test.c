#include "common/text.h"
#include "tests/unit/assertions.h"
#include "tests/unit/suites.h"

static const char *escaped(const char *text, size_t size)
{
    static char out[64];

    return rfs_text_escape(out, size, text);
}

START_TEST(only_printable_characters_pass)
{
    static const char *const pairs[][2] = {
        { "aé€😀", "aé€😀" },
        { "\n\x1b\x7f", "\\x0a\\x1b\\x7f" },
        { "\xc2\x9b", "\\xc2\\x9b" },                   /* a C1 control */
        { "\xc0\xaf", "\\xc0\\xaf" },                   /* overlong */
        { "\xed\xa0\x80", "\\xed\\xa0\\x80" },          /* a surrogate */
        { "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80" }, /* past the last code point */
        { "\xe2\x82", "\\xe2\\x82" },                   /* cut short */
    };

    for (size_t i = 0; i < RFS_COUNT_OF(pairs); i++)
        ck_assert_str_eq(escaped(pairs[i][0], 64), pairs[i][1]);
}

START_TEST(cuts_fall_between_characters)
{
    ck_assert_str_eq(escaped("a€", 4), "a");
    ck_assert_str_eq(escaped("a€", 5), "a€");
    ck_assert_str_eq(escaped("a\n", 5), "a");
    ck_assert_str_eq(escaped("a", 1), "");
}

START_TEST(any_name_and_count_becomes_json)
{
    assert_json(rfs_text_json("\xff"), "'\\\\xff'");
    assert_json(rfs_count_json(UINT64_MAX), "9223372036854775807");
}

START_TEST(formatting_says_whether_it_fitted)
{
    char out[4];

    ck_assert(rfs_text_format(out, sizeof(out), "%d", 123));
    ck_assert(!rfs_text_format(out, sizeof(out), "%d", 4567));
    ck_assert_str_eq(out, "456");
}

START_TEST(only_whole_words_are_found)
{
    static const char *const names[] = { "one", NULL, "three" };

    ck_assert_int_eq(rfs_text_find(names, 3, "three"), 2);
    ck_assert_int_eq(rfs_text_find(names, 3, "on"), -1);
    ck_assert(rfs_text_lists("rxe0,rxe1:rxe10", "rxe1"));
    ck_assert(rfs_text_lists("rxe0,rxe1:rxe10", "rxe10"));
    ck_assert(!rfs_text_lists("rxe0,rxe10", "rxe1"));
}

RFS_TESTS(text)
{
    tcase_add_test(tests, only_printable_characters_pass);
    tcase_add_test(tests, cuts_fall_between_characters);
    tcase_add_test(tests, any_name_and_count_becomes_json);
    tcase_add_test(tests, formatting_says_whether_it_fitted);
    tcase_add_test(tests, only_whole_words_are_found);
}
