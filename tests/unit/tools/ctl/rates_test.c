#include "tools/ctl/status/rates.h"

#include "common/admin/stats.h"
#include "tests/unit/suites.h"

/* A mount with one file. */
static json_t *look(int pid, int uptime_seconds, int bytes)
{
    return json_pack("{s:i, s:i, s:{s:i}, s:{s:[{s:i, s:i}]}}", "pid", pid, "uptime_us",
                     uptime_seconds * 1000000, "bytes", "delivered", bytes, "activity", "files",
                     "id", 1, "bytes", bytes);
}

static void assert_rate(json_t *before, json_t *after, uint64_t rate)
{
    json_t *frame = rfs_rates_between(before, after);

    ck_assert_uint_eq(rfs_stats_count(frame, "rate"), rate);
    ck_assert_uint_eq(rfs_stats_count(json_array_get(rfs_stats_at(frame, "files"), 0), "rate"),
                      rate);
    json_decref(frame);
    json_decref(before);
    json_decref(after);
}

START_TEST(a_rate_goes_by_the_daemons_clock)
{
    assert_rate(look(7, 10, 1000), look(7, 14, 3000), 500);
}

START_TEST(a_new_worker_counts_from_its_start)
{
    assert_rate(look(7, 10, 9000), look(8, 20, 600), 30);
    assert_rate(look(7, 10, 9000), look(7, 2, 600), 300);
}

RFS_TESTS(rates)
{
    tcase_add_test(tests, a_rate_goes_by_the_daemons_clock);
    tcase_add_test(tests, a_new_worker_counts_from_its_start);
}
