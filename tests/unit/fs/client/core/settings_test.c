#include "common/text.h"
#include "fs/client/core/settings.h"
#include "tests/unit/assertions.h"
#include "tests/unit/suites.h"

static struct rfs_client_settings settings;
static struct rfs_error error;

START_TEST(servers_ports_and_the_path_are_told_apart)
{
    ck_assert_int_eq(rfs_client_parse_source(&settings, "a,[::1]:7000,b:9:/models/x,y:/z", &error),
                     0);
    ck_assert_uint_eq(settings.server_count, 3);
    ck_assert_str_eq(settings.servers[0].host, "a");
    ck_assert_uint_eq(settings.servers[0].port, RFS_DEFAULT_PORT);
    ck_assert_str_eq(settings.servers[1].host, "::1");
    ck_assert_uint_eq(settings.servers[1].port, 7000);
    ck_assert_uint_eq(settings.servers[2].port, 9);
    ck_assert_str_eq(settings.export_path, "models/x,y:/z");
}

static const char *const mistakes[][2] = {
    { "store", "'store'" },
    { "store:/", "'store:/'" },
    { "store:models", "SERVER" },
    { ":/models", "bad address" },
    { "a,,b:/models", "bad address" },
    { "a,:/models", "bad address" },
    { "a:0:/models", "'a:0'" },
    { "::1:/models", "brackets" },
};

START_TEST(mistakes_are_named)
{
    assert_failed(rfs_client_parse_source(&settings, mistakes[_i][0], &error), &error,
                  mistakes[_i][1]);
}

static const char *source_of(size_t count)
{
    static char source[2 * RFS_SOURCE_SIZE];
    size_t used = 0;

    for (size_t i = 0; i < count; i++) {
        rfs_text_format(source + used, sizeof(source) - used,
                        "[2001:db8a:1111:2222:3333:4444:5555:%04zx]:65535,", i);
        used += strlen(source + used);
    }
    rfs_text_format(source + used - 1, sizeof(source) - used, ":/models/a,b");
    return source;
}

START_TEST(the_most_servers_fit_a_source_and_its_json)
{
    static char copy[RFS_SOURCE_SIZE];
    json_t *object = json_pack("{s:o}", "source", rfs_path_json(source_of(RFS_MAX_REPLICAS)));

    ck_assert(rfs_json_get_long_path(object, "source", copy, sizeof(copy)));
    json_decref(object);
    ck_assert_int_eq(rfs_client_parse_source(&settings, copy, &error), 0);
    ck_assert_uint_eq(settings.server_count, RFS_MAX_REPLICAS);
    assert_failed(rfs_client_parse_source(&settings, source_of(RFS_MAX_REPLICAS + 1), &error),
                  &error, "at most 1024 servers");
    assert_failed(rfs_client_parse_source(&settings, source_of(2000), &error), &error,
                  "one host name");
}

START_TEST(a_long_source_is_shortened_for_people)
{
    struct rfs_source_text few = rfs_source_text("a,b,c,d,e,f,g,h:/x,y");
    struct rfs_source_text many = rfs_source_text("a,b,c,d,e,f,g,h,i:/x,y");

    ck_assert_str_eq(few.text, "a,b,c,d,e,f,g,h:/x,y");
    ck_assert_str_eq(many.text, "a,b,+7:/x,y");
}

RFS_TESTS(source_string)
{
    tcase_add_test(tests, servers_ports_and_the_path_are_told_apart);
    tcase_add_test(tests, the_most_servers_fit_a_source_and_its_json);
    tcase_add_test(tests, a_long_source_is_shortened_for_people);
    tcase_add_loop_test(tests, mistakes_are_named, 0, RFS_COUNT_OF(mistakes));
}
