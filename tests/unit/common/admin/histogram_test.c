#include "common/admin/histogram.h"

#include "common/admin/stats.h"
#include "tests/unit/suites.h"

START_TEST(a_bucket_takes_its_bound_and_no_more)
{
    static const uint64_t durations_us[] = { 0, 16, 17, 32, 33, 1 << 25, (1 << 25) + 1, 1UL << 60 };
    struct rfs_histogram histogram = { .count = 0 };
    json_t *stats;
    json_t *wanted =
        json_pack("{s:i, s:i, s:i, s:i, s:i}", "16", 2, "32", 2, "64", 1, "33554432", 1, "more", 2);

    for (size_t i = 0; i < RFS_COUNT_OF(durations_us); i++)
        rfs_histogram_add(&histogram, durations_us[i]);
    stats = rfs_histogram_json(&histogram);
    ck_assert(json_equal(rfs_stats_at(stats, "buckets"), wanted));
    json_decref(stats);
    json_decref(wanted);
}

START_TEST(percentiles_are_upper_bounds_up_to_the_longest)
{
    struct rfs_histogram histogram = { .count = 0 };
    json_t *stats;

    for (int i = 0; i < 100; i++)
        rfs_histogram_add(&histogram, i < 50 ? 100 : i < 98 ? 1000 : 5000);
    stats = rfs_histogram_json(&histogram);
    ck_assert_uint_eq(rfs_stats_count(stats, "p50_us"), 128);
    ck_assert_uint_eq(rfs_stats_count(stats, "p99_us"), 5000);
    ck_assert_uint_eq(rfs_stats_count(stats, "sum_us"), 50 * 100 + 48 * 1000 + 2 * 5000);
    json_decref(stats);
}

RFS_TESTS(histogram)
{
    tcase_add_test(tests, a_bucket_takes_its_bound_and_no_more);
    tcase_add_test(tests, percentiles_are_upper_bounds_up_to_the_longest);
}
