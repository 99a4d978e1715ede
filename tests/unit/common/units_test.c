#include "common/clock.h"
#include "common/units.h"
#include "tests/unit/suites.h"

#include <errno.h>

struct example {
    const char *text;
    uint64_t value;
};

static void assert_parses(int (*parse)(const char *, uint64_t *), const struct example *examples,
                          size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t value = 0;

        ck_assert_msg(parse(examples[i].text, &value) == 0 && value == examples[i].value, "%s",
                      examples[i].text);
    }
}

START_TEST(sizes_are_powers_of_1024)
{
    static const struct example sizes[] = {
        { "0", 0 },
        { "4096", 4096 },
        { "7B", 7 },
        { "512M", 512 * RFS_MIB },
        { "512MiB", 512 * RFS_MIB },
        { "1.5G", 1536 * RFS_MIB },
        { "2g", 2 * RFS_GIB },
        { ".5kb", 512 },
        { "3 TiB", 3072 * RFS_GIB },
    };

    assert_parses(rfs_parse_size, sizes, RFS_COUNT_OF(sizes));
}

START_TEST(bare_times_are_seconds)
{
    static const struct example times[] = {
        { "250us", 250 },
        { "500ms", 500 * RFS_MILLISECOND },
        { "0.1", 100 * RFS_MILLISECOND },
        { "5s", 5 * RFS_SECOND },
        { "2m", 120 * RFS_SECOND },
        { "1h", 3600 * RFS_SECOND },
    };

    assert_parses(rfs_parse_time, times, RFS_COUNT_OF(times));
}

START_TEST(nonsense_is_refused)
{
    static const char *const texts[] = { "",
                                         ".",
                                         "-1",
                                         "+1",
                                         " 1",
                                         "1x",
                                         "1.2.3",
                                         "1e3",
                                         "0x10",
                                         "M",
                                         "1MM",
                                         "nan",
                                         "99999999999999999999999" };
    uint64_t value;

    for (size_t i = 0; i < RFS_COUNT_OF(texts); i++) {
        ck_assert_msg(rfs_parse_size(texts[i], &value) == -EINVAL, "size %s", texts[i]);
        ck_assert_msg(rfs_parse_time(texts[i], &value) == -EINVAL, "time %s", texts[i]);
        ck_assert_msg(rfs_parse_count(texts[i], 10, &value) == -EINVAL, "count %s", texts[i]);
    }
}

START_TEST(counts_keep_to_their_base)
{
    uint64_t value;

    ck_assert_int_eq(rfs_parse_count("0644", 8, &value), 0);
    ck_assert_uint_eq(value, 0644);
    ck_assert_int_eq(rfs_parse_count("8", 8, &value), -EINVAL);
    ck_assert_int_eq(rfs_parse_count("a", 10, &value), -EINVAL);
}

static void assert_text(struct rfs_unit_text given, const char *wanted)
{
    ck_assert_str_eq(given.text, wanted);
}

START_TEST(texts_never_have_an_exponent)
{
    assert_text(rfs_size_text(1023), "1023 B");
    assert_text(rfs_size_text(1536 * RFS_MIB), "1.5 GiB");
    assert_text(rfs_size_text(UINT64_MAX), "16 EiB");
    assert_text(rfs_time_text(500 * RFS_MILLISECOND), "500 ms");
    assert_text(rfs_time_text(RFS_SECOND - 1), "1000 ms");
    assert_text(rfs_time_text(300 * RFS_SECOND), "300 s");
    assert_text(rfs_time_text(RFS_SECOND * 3600 * 24 * 30), "2592000 s");
}

RFS_TESTS(units)
{
    tcase_add_test(tests, sizes_are_powers_of_1024);
    tcase_add_test(tests, bare_times_are_seconds);
    tcase_add_test(tests, nonsense_is_refused);
    tcase_add_test(tests, counts_keep_to_their_base);
    tcase_add_test(tests, texts_never_have_an_exponent);
}
