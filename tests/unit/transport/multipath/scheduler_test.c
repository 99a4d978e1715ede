#include "common/clock.h"
#include "tests/unit/suites.h"
#include "transport/multipath/scheduler.h"

enum { LINKS = 4, STRIPES = 4000, FAST_US = 200, STRIPE = 512 * 1024 };

static struct rfs_share links[LINKS];
static struct rfs_share *const shares[LINKS] = { &links[0], &links[1], &links[2], &links[3] };
static uint64_t now_us;

static void set_up(void)
{
    now_us = RFS_SECOND;
    for (size_t i = 0; i < LINKS; i++)
        links[i] = (struct rfs_share){ 0 };
}

static size_t pick(void)
{
    static size_t turn;
    uint64_t best_us = rfs_shares_best_us(shares, LINKS, now_us);

    do
        turn = (turn + 1) % LINKS;
    while (!rfs_share_offer(shares[turn], best_us, now_us));
    rfs_share_charge(shares[turn], now_us);
    return turn;
}

/* Returns how many stripes the first link got, which alone has the given latency. */
static unsigned send_stripes(uint64_t first_latency_us)
{
    unsigned count = 0;

    for (int i = 0; i < STRIPES; i++) {
        size_t chosen = pick();

        rfs_share_sample(&links[chosen], chosen == 0 ? first_latency_us : FAST_US);
        count += chosen == 0;
        now_us += FAST_US;
    }
    rfs_shares_weigh(shares, LINKS, now_us);
    ck_assert_double_eq_tol(links[0].weight + links[1].weight + links[2].weight + links[3].weight,
                            1, 1e-9);
    return count;
}

START_TEST(links_of_about_one_speed_share_evenly)
{
    ck_assert_double_eq_tol(send_stripes(FAST_US * 5 / 4), STRIPES / 4.0, 5);
}

START_TEST(a_slow_link_keeps_a_trickle_and_wins_its_share_back)
{
    unsigned count = send_stripes(10 * RFS_MILLISECOND);

    ck_assert(count > 2 && count < STRIPES / 100);
    ck_assert_double_lt(links[0].weight, 0.01);
    ck_assert_uint_gt(send_stripes(FAST_US), STRIPES / 6);
    ck_assert_double_eq_tol(links[0].weight, 0.25, 1e-9);
}

START_TEST(an_overdue_read_counts_before_it_completes)
{
    send_stripes(FAST_US);
    links[0].oldest_posted_us = now_us - 10 * RFS_MILLISECOND;
    rfs_shares_weigh(shares, LINKS, now_us);
    ck_assert_double_lt(links[0].weight, 0.01);
}

static uint64_t settled_window(bool full, uint64_t latency_us, uint64_t distance_us)
{
    uint64_t window = RFS_FIRST_WINDOW;

    for (int i = 0; i < STRIPES; i++)
        window =
            rfs_min(rfs_window_adjust(window, full ? window : 0, STRIPE, latency_us, distance_us),
                    rfs_window_limit(0));
    return window;
}

START_TEST(the_window_grows_only_when_full_and_shrinks_with_latency)
{
    ck_assert_uint_eq(settled_window(false, FAST_US, 0), RFS_FIRST_WINDOW);
    ck_assert_uint_eq(settled_window(true, FAST_US, 0), 32 * RFS_MIB);
    ck_assert_uint_eq(settled_window(true, RFS_SECOND / 2, 0), RFS_DEMAND_WINDOW);
    ck_assert_uint_eq(settled_window(true, 2 * RFS_SECOND, 0), RFS_MIN_WINDOW);
}

START_TEST(distance_is_not_congestion)
{
    ck_assert_uint_eq(settled_window(true, 3 * RFS_SECOND / 2, RFS_SECOND), 32 * RFS_MIB);
    ck_assert_uint_eq(settled_window(true, 4 * RFS_SECOND, RFS_SECOND), RFS_MIN_WINDOW);
}

RFS_TESTS(scheduler)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, links_of_about_one_speed_share_evenly);
    tcase_add_test(tests, a_slow_link_keeps_a_trickle_and_wins_its_share_back);
    tcase_add_test(tests, an_overdue_read_counts_before_it_completes);
    tcase_add_test(tests, the_window_grows_only_when_full_and_shrinks_with_latency);
    tcase_add_test(tests, distance_is_not_congestion);
}
