#include "server/config/setup.h"
#include "tests/unit/assertions.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <string.h>
#include <sys/stat.h>

#define EXPORTS "\"exports\": {\"models\": \"first\"}"

static struct rfs_setup setup;
static struct rfs_error error;

static void set_up(void)
{
    scratch_set_up();
    mkdir("first", 0700);
    mkdir("second", 0700);
}

static void tear_down(void)
{
    rfs_setup_free(&setup);
    setup = (struct rfs_setup){ 0 };
    scratch_tear_down();
}

/* `flags` ends with NULL. */
static int read_with(const char *text, const char *const *flags)
{
    const char *words[16] = { "rdmafs-server", "--config", "config" };
    int count = 3;

    while (*flags)
        words[count++] = *flags++;
    scratch_write("config", text, strlen(text));
    return rfs_setup_read(&setup, count, (char *const *)words, &error);
}

static int read_config(const char *text)
{
    return read_with(text, (const char *[]){ NULL });
}

static const char *const spellings[] = {
    "{\"listen\": [\"10.0.0.1\"], \"memory\": \"8G\", \"lease-time\": \"1500ms\", \"tos\": 96, "
    "\"state-dir\": \"state\", \"insecure\": true, " EXPORTS "}",
    "\xef\xbb\xbf{\r\n\t\"version\": 1,\r\n\t\"listen\": \"10.0.0.1\",\r\n\t\"memory\": 8589934592,"
    "\r\n\t\"lease_time\": 1.5,\r\n\t\"tos\": \"96\",\r\n\t\"state_dir\": \"state\",\r\n"
    "\t\"insecure\": \"true\",\r\n\t" EXPORTS "\r\n}\r\n",
    "{\"exports\": [\"models=first\"], \"version\": \"1\", \"devices\": null, \"tos\": 96.0, "
    "\"memory\": 8.589934592e9, \"lease-time\": \"1.5\", \"listen\": [\"10.0.0.1\"], "
    "\"state-dir\": \"state\", \"insecure\": true, \"key-file\": []}",
};

START_TEST(every_spelling_reads_the_same)
{
    const struct rfs_server_settings *settings = &setup.settings;

    ck_assert_msg(read_config(spellings[_i]) == 0, "%s", error.message);
    ck_assert_uint_eq(settings->listen.count, 1);
    ck_assert_str_eq(settings->listen.values[0], "10.0.0.1");
    ck_assert_uint_eq(settings->memory, 8 * RFS_GIB);
    ck_assert_uint_eq(settings->lease_time_us, 1500 * RFS_MILLISECOND);
    ck_assert_uint_eq(settings->tos, 96);
    ck_assert_uint_eq(settings->max_sessions, 1024);
    ck_assert_str_eq(settings->state_dir, "state");
    ck_assert(settings->insecure);
    ck_assert_uint_eq(setup.exports.count, 1);
    ck_assert_str_eq(setup.exports.each[0]->name, "models");
    ck_assert_str_eq(setup.exports.each[0]->typed, "first");
}

static const char *const mistakes[][2] = {
    { "{\n\"memory\": \"8G\"\n" EXPORTS "}", "config file config: line 3" },
    { "{\r\n" EXPORTS ",\r\n}", "line 3" },
    { "{\"tos\": 1,\n\"tos\": 2}", "line 2" },
    { "", "line 1" },
    { "[]", "expected an object" },
    { "{}", "nothing to export" },
    { "{\"memroy\": \"8G\"}", "unknown key 'memroy'" },
    { "{\"config\": \"other\"}", "unknown key 'config'" },
    { "{\"memory\": \"lots\"}", "'lots' for memory" },
    { "{\"memory\": 8}", "'8' for memory: the least is" },
    { "{\"memory\": -1}", "'-1' for memory" },
    { "{\"memory\": true}", "for memory" },
    { "{\"tos\": 1.5}", "'1.5' for tos" },
    { "{\"insecure\": \"no\"}", "insecure: expected true or false" },
    { "{\"listen\": [7471]}", "for listen" },
    { "{\"state_dir\": \"a\", \"state-dir\": \"b\"}", "state-dir and state_dir" },
    { "{\"novelty\": 1, \"version\": 2}", "reads version 1" },
    { "{\"exports\": \"first\"}", "for exports" },
    { "{\"exports\": {\"first/\": \"models\"}}", "'first/' cannot be a name" },
    { "{\"exports\": {\"models\": 1}}", "exports: bad value for models" },
    { "{\"exports\": {\"models\": \"absent\"}}", "cannot export absent" },
    { "{\"exports\": [\"first\", \"first=second\"]}", "two exports are named 'first'" },
    { "{\"key-file\": [\"a\", \"b\", \"c\"], " EXPORTS "}", "one key or two" },
};

START_TEST(a_mistake_is_named)
{
    assert_failed(read_config(mistakes[_i][0]), &error, mistakes[_i][1]);
}

START_TEST(a_file_may_have_one_mebibyte_and_no_more)
{
    static char text[RFS_MIB + 2] = "{" EXPORTS "}";
    size_t used = strlen(text);

    memset(text + used, ' ', RFS_MIB + (size_t)_i - used);
    if (_i)
        assert_failed(read_config(text), &error, "config file config: it is over 1 MiB long");
    else
        ck_assert_int_eq(read_config(text), 0);
}

START_TEST(flags_beat_the_file)
{
    static const char text[] = "{\"listen\": [\"10.0.0.1\", \"10.0.1.1\"], \"memory\": \"8G\", "
                               "\"tos\": 96, \"exports\": {\"a\": \"absent\", \"b\": \"first\"}}";

    ck_assert_int_eq(
        read_with(text, (const char *[]){ "--listen=::1", "a=second", "--memory", "1G", NULL }), 0);
    ck_assert_uint_eq(setup.settings.listen.count, 1);
    ck_assert_str_eq(setup.settings.listen.values[0], "::1");
    ck_assert_uint_eq(setup.settings.memory, RFS_GIB);
    ck_assert_uint_eq(setup.settings.tos, 96);
    ck_assert_uint_eq(setup.exports.count, 2);
    ck_assert_str_eq(rfs_exports_find(&setup.exports, "a", 1)->typed, "second");
    ck_assert_str_eq(rfs_exports_find(&setup.exports, "b", 1)->typed, "first");
}

RFS_TESTS(config)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, every_spelling_reads_the_same, 0, RFS_COUNT_OF(spellings));
    tcase_add_loop_test(tests, a_mistake_is_named, 0, RFS_COUNT_OF(mistakes));
    tcase_add_loop_test(tests, a_file_may_have_one_mebibyte_and_no_more, 0, 2);
    tcase_add_test(tests, flags_beat_the_file);
}
