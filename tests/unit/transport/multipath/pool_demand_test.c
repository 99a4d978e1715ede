/* A pool that makes its links on demand, with a link on each of three rails and a fallback link. */
#include "tests/unit/suites.h"
#include "transport/multipath/pool.h"

enum { RAILS = 3, FALLBACK = RAILS, LINKS };

static struct rfs_pool pool;
static struct rfs_pool_link links[LINKS];
static struct rfs_transfer transfer;
static bool is_done;
static uint64_t now_us = RFS_SECOND;

static int start_connect(struct rfs_pool_link *link, struct rfs_error *error)
{
    (void)error;
    ck_assert_uint_eq(link->in_flight, 0);
    return 0;
}

static int post(struct rfs_pool_link *link, struct rfs_wr *wr)
{
    (void)wr;
    ck_assert_int_eq(link->health.phase, RFS_UP);
    return 0;
}

static void disconnect(struct rfs_pool_link *link)
{
    ck_assert_int_eq(link->health.phase, RFS_CLOSING);
}

static void notify(struct rfs_pool_link *link, enum rfs_pool_event event,
                   const struct rfs_error *cause)
{
    (void)link;
    ck_assert(event != RFS_LINK_CAME_UP || !cause);
}

static uint64_t heard_us(struct rfs_pool_link *link)
{
    (void)link;
    return 0;
}

static void done(struct rfs_transfer *ended)
{
    is_done = ended == &transfer;
}

static void complete_all(struct rfs_pool_link *link, enum rfs_status status)
{
    RFS_LIST_EACH (&link->posted, stripe, struct rfs_stripe, in_link) {
        stripe->good = stripe->blocks;
        stripe->wr.status = status;
        rfs_pool_completed(&pool, link, &stripe->wr, now_us);
    }
}

/* Runs the pool only when it asks, or when a link has closed. */
static void pass(uint64_t duration_us)
{
    uint64_t end_us = now_us + duration_us;

    for (;;) {
        uint64_t due_us = rfs_pool_run(&pool, now_us);

        for (size_t i = 0; i < LINKS; i++) {
            if (links[i].health.phase != RFS_CLOSING)
                continue;
            complete_all(&links[i], RFS_WR_FLUSH_ERR);
            rfs_pool_closed(&links[i], now_us);
            due_us = now_us;
        }
        now_us = rfs_clamp(due_us, now_us, end_us);
        if (due_us > end_us)
            return;
    }
}

/* A bit for each link in that phase. */
static unsigned links_in(enum rfs_phase phase)
{
    unsigned found = 0;

    for (unsigned i = 0; i < LINKS; i++)
        found |= (unsigned)(links[i].health.phase == phase) << i;
    return found;
}

static void come_up(size_t index)
{
    rfs_pool_connected(&pool, &links[index], 0, now_us);
    pass(0);
}

static void start(unsigned turn_of_rails)
{
    static const struct rfs_pool_actions actions = { start_connect, post, disconnect, notify,
                                                     heard_us };

    rfs_pool_init(&pool, &actions, NULL);
    pool.on_demand = true;
    pool.turn_of_rails = turn_of_rails;
    for (unsigned i = 0; i < LINKS; i++) {
        links[i].rail = i;
        links[i].fallback = i == FALLBACK;
        rfs_pool_add(&pool, &links[i], 3, i);
    }
    rfs_pool_resume(&pool, false, now_us);
    pass(RFS_SECOND);
}

static void submit(bool movable)
{
    static const struct rfs_grant grant = { .keys.count = 1 };
    static char buffer[RFS_BLOCK_SIZE];

    is_done = false;
    transfer = (struct rfs_transfer){ .buffer = buffer,
                                      .length = sizeof(buffer),
                                      .blocks = 1,
                                      .grant = &grant,
                                      .expires_us = RFS_NEVER,
                                      .movable = movable,
                                      .done = done };
    rfs_pool_submit(&pool, &transfer, now_us);
    pass(0);
}

static void assert_delivered_by(size_t index)
{
    ck_assert(!is_done);
    complete_all(&links[index], RFS_SUCCESS);
    pass(0);
    ck_assert(is_done);
    ck_assert_int_eq(transfer.outcome, RFS_TRANSFER_DONE);
    ck_assert_uint_eq(links_in(RFS_UP), 1U << index);
    /* The others are tried for as long as a link that has had a fault has not proved itself. */
    ck_assert(links_in(RFS_CONNECTING) == 0 || links[index].health.attempts);
}

START_TEST(one_link_is_made_on_the_rail_whose_turn_it_is_and_closed_when_idle)
{
    unsigned rail = (unsigned)_i % RAILS;

    start((unsigned)_i);
    ck_assert_uint_eq(links_in(RFS_RESTING), (1U << LINKS) - 1);
    ck_assert(rfs_pool_has_path(&pool));
    submit(true);
    ck_assert_uint_eq(links_in(RFS_CONNECTING), 1U << rail);
    come_up(rail);
    assert_delivered_by(rail);
    pass(RFS_IDLE_LINK_US);
    ck_assert_uint_eq(links_in(RFS_RESTING), (1U << LINKS) - 1);
    ck_assert_uint_eq(links[rail].counters.failures, 0);
    ck_assert(rfs_pool_has_path(&pool));
    ck_assert_uint_eq(rfs_pool_run(&pool, now_us), RFS_NEVER);
}

START_TEST(the_time_to_connect_is_not_held_against_the_server)
{
    start(0);
    submit(true);
    pass(RFS_SECOND - 1);
    ck_assert(!rfs_pool_is_suspect(&pool, now_us));
    ck_assert_uint_eq(rfs_pool_linking_until_us(&pool, now_us), now_us);
    come_up(0);
    assert_delivered_by(0);
    ck_assert_uint_eq(rfs_pool_linking_until_us(&pool, now_us + 1), now_us);
    ck_assert_uint_lt(rfs_pool_latency_us(&pool), RFS_MILLISECOND);
}

START_TEST(a_rail_that_does_not_connect_is_left_for_another)
{
    start(0);
    submit(true);
    pass(RFS_SUSPICIOUS_US);
    ck_assert_uint_eq(links_in(RFS_CONNECTING), (1U << RAILS) - 1);
    come_up(2);
    assert_delivered_by(2);
    pass(RFS_IDLE_LINK_US);
    submit(true);
    ck_assert_uint_eq(links_in(RFS_CONNECTING), 1U << 2);
}

START_TEST(a_rail_that_falls_silent_is_left_within_its_deadline)
{
    start(0);
    submit(false);
    come_up(0);
    pass(RFS_SECOND / 2);
    come_up(1);
    pass(RFS_SECOND / 2);
    assert_delivered_by(1);
    ck_assert_uint_eq(links[0].counters.failures, 1);
}

START_TEST(a_silent_link_with_no_rival_lasts_for_the_deadline_that_its_owner_sets)
{
    start(0);
    pool.least_deadline_us = 4 * RFS_SECOND;
    submit(true);
    come_up(0);
    pass(4 * RFS_SECOND - 1);
    ck_assert_uint_eq(links_in(RFS_UP), 1);
    pass(1);
    ck_assert_uint_eq(links_in(RFS_UP), 0);
}

START_TEST(the_fallback_link_serves_until_a_preferred_one_connects)
{
    start(0);
    submit(true);
    pass(RFS_SECOND + RFS_SUSPICIOUS_US);
    come_up(FALLBACK);
    complete_all(&links[FALLBACK], RFS_SUCCESS);
    pass(RFS_SECOND / 2);
    ck_assert(is_done && transfer.outcome == RFS_TRANSFER_DONE);
    come_up(1);
    submit(true);
    assert_delivered_by(1);
}

START_TEST(a_server_that_no_link_reaches_has_no_path_and_is_tried_until_it_has)
{
    start(0);
    submit(false);
    pass(4 * RFS_SECOND);
    ck_assert(!is_done);
    pass(RFS_SECOND);
    ck_assert(is_done && transfer.outcome == RFS_TRANSFER_NO_PATH);
    pass(4 * RFS_IDLE_LINK_US);
    ck_assert(!rfs_pool_has_path(&pool));
    for (int i = 0; i < 50 && links[0].health.phase != RFS_CONNECTING; i++)
        pass(RFS_SECOND / 10);
    come_up(0);
    ck_assert(rfs_pool_has_path(&pool));
}

RFS_TESTS(pool_demand)
{
    tcase_add_loop_test(tests, one_link_is_made_on_the_rail_whose_turn_it_is_and_closed_when_idle,
                        0, RAILS + 1);
    tcase_add_test(tests, the_time_to_connect_is_not_held_against_the_server);
    tcase_add_test(tests, a_rail_that_does_not_connect_is_left_for_another);
    tcase_add_test(tests, a_rail_that_falls_silent_is_left_within_its_deadline);
    tcase_add_test(tests, a_silent_link_with_no_rival_lasts_for_the_deadline_that_its_owner_sets);
    tcase_add_test(tests, the_fallback_link_serves_until_a_preferred_one_connects);
    tcase_add_test(tests, a_server_that_no_link_reaches_has_no_path_and_is_tried_until_it_has);
}
