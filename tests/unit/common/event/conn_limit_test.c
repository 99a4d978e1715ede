#include "common/event/conn_limit.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <string.h>

#define TIMEOUT_US (20 * RFS_MILLISECOND)

static struct rfs_conn_limit limit;
static struct conn {
    struct rfs_limited_conn limited;
    bool spared;
    bool evicted;
} conns[3];

static void evict(struct rfs_conn_limit *from, struct rfs_limited_conn *limited)
{
    struct conn *conn = container_of(limited, struct conn, limited);

    if (conn->spared)
        return;
    conn->evicted = true;
    rfs_conn_limit_remove(from, limited);
}

static void set_up(void)
{
    scratch_set_up();
    memset(conns, 0, sizeof(conns));
}

/* The first `_i` are spared. When that is all the older ones, the new connection has to go. */
START_TEST(the_oldest_that_is_not_spared_is_evicted)
{
    rfs_conn_limit_init(&limit, test_loop, 2, RFS_NEVER, evict);
    for (int i = 0; i < 3; i++) {
        conns[i].spared = i < _i;
        rfs_conn_limit_add(&limit, &conns[i].limited);
    }
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(conns[i].evicted, i == _i);
    ck_assert_uint_eq(limit.count, 2);
}

START_TEST(only_a_counted_connection_times_out)
{
    uint64_t started_us = rfs_now_us();

    rfs_conn_limit_init(&limit, test_loop, 2, TIMEOUT_US, evict);
    rfs_conn_limit_add(&limit, &conns[0].limited);
    rfs_conn_limit_remove(&limit, &conns[0].limited);
    rfs_conn_limit_add(&limit, &conns[1].limited);
    rfs_conn_limit_remove(&limit, &conns[0].limited);
    TURN_UNTIL(conns[1].evicted);
    ck_assert_uint_ge(rfs_now_us() - started_us, TIMEOUT_US);
    ck_assert(!conns[0].evicted);
    ck_assert_uint_eq(limit.count, 0);
}

RFS_TESTS(conn_limit)
{
    tcase_add_checked_fixture(tests, set_up, scratch_tear_down);
    tcase_add_loop_test(tests, the_oldest_that_is_not_spared_is_evicted, 0, 3);
    tcase_add_test(tests, only_a_counted_connection_times_out);
}
