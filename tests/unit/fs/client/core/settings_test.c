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

RFS_TESTS(source_string)
{
    tcase_add_test(tests, servers_ports_and_the_path_are_told_apart);
    tcase_add_loop_test(tests, mistakes_are_named, 0, RFS_COUNT_OF(mistakes));
}
