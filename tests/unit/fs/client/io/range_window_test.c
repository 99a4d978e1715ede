#include "common/clock.h"
#include "fs/client/io/range_window.h"
#include "tests/unit/suites.h"

enum { EIGHT_FAST_RAILS_MBPS = 8 * 400000 };

static struct rfs_range_window window;

static uint64_t settle(uint64_t latency_us, bool full)
{
    for (int i = 0; i < 5000; i++)
        rfs_range_window_adjust(&window, 2 * RFS_MIB, latency_us, full);
    return window.bytes;
}

static void start(uint64_t speed_mbps)
{
    rfs_range_window_init(&window);
    rfs_range_window_set_speed(&window, speed_mbps);
}

static const struct {
    uint64_t speed_mbps;
    uint64_t bytes;
} limits[] = {
    { 0, 128 * RFS_MIB },
    { 100000, 128 * RFS_MIB },
    { EIGHT_FAST_RAILS_MBPS, 4000000000 },
    { 2ULL * EIGHT_FAST_RAILS_MBPS, 4 * RFS_GIB },
};

START_TEST(only_a_full_window_grows_and_as_far_as_the_rails_allow)
{
    start(limits[_i].speed_mbps);
    ck_assert_uint_eq(settle(RFS_MILLISECOND, false), 16 * RFS_MIB);
    ck_assert_uint_eq(settle(RFS_MILLISECOND, true), limits[_i].bytes);
    ck_assert_uint_eq(settle(RFS_SECOND, true), 8 * RFS_MIB);
}

START_TEST(the_window_shrinks_as_soon_as_fast_rails_are_gone)
{
    start(EIGHT_FAST_RAILS_MBPS);
    settle(RFS_MILLISECOND, true);
    rfs_range_window_set_speed(&window, 0);
    ck_assert_uint_eq(window.bytes, 128 * RFS_MIB);
}

START_TEST(a_slow_window_still_covers_all_relays)
{
    start(0);
    rfs_range_window_set_relays(&window, 8);
    ck_assert_uint_eq(settle(RFS_SECOND, true), 64 * RFS_MIB);
    rfs_range_window_set_relays(&window, 200);
    ck_assert_uint_eq(window.bytes, window.limit);
    rfs_range_window_set_relays(&window, 0);
    ck_assert_uint_eq(settle(RFS_SECOND, true), 8 * RFS_MIB);
}

START_TEST(pieces_are_replaced_half_of_the_window_at_a_time)
{
    uint64_t under_way_bytes;
    unsigned refills = 0;

    start(0);
    under_way_bytes = settle(RFS_MILLISECOND, true);
    for (uint64_t ended = 0; ended < window.bytes; ended += 2 * RFS_MIB) {
        uint64_t wanted_bytes;

        under_way_bytes -= 2 * RFS_MIB;
        wanted_bytes = rfs_range_window_refill_to(&window, under_way_bytes);
        refills += wanted_bytes > under_way_bytes;
        under_way_bytes = rfs_max(under_way_bytes, wanted_bytes);
    }
    ck_assert_uint_eq(refills, 2);
    ck_assert_uint_eq(under_way_bytes, window.bytes);
}

RFS_TESTS(range_window)
{
    tcase_add_test(tests, a_slow_window_still_covers_all_relays);
    tcase_add_test(tests, pieces_are_replaced_half_of_the_window_at_a_time);
    tcase_add_loop_test(tests, only_a_full_window_grows_and_as_far_as_the_rails_allow, 0,
                        RFS_COUNT_OF(limits));
    tcase_add_test(tests, the_window_shrinks_as_soon_as_fast_rails_are_gone);
}
