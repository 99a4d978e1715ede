#include "common/clock.h"
#include "tests/unit/suites.h"
#include "transport/multipath/health.h"

enum { ATTEMPT_LIMIT = 10 };

static struct rfs_health health;
static uint64_t now_us;

static void set_up(void)
{
    rfs_health_init(&health, ATTEMPT_LIMIT, 1);
    now_us = RFS_SECOND;
}

static void step(enum rfs_health_event event, enum rfs_health_action action, const char *name)
{
    ck_assert_int_eq(rfs_health_step(&health, event, now_us), action);
    if (name)
        ck_assert_str_eq(rfs_health_name(&health), name);
}

static void start_connect(void)
{
    now_us = rfs_max(now_us, health.due_us);
    step(RFS_HEALTH_DUE, RFS_DO_CONNECT, NULL);
}

static void come_up(void)
{
    start_connect();
    step(RFS_HEALTH_CONNECTED, RFS_DO_NOTHING, "ok");
}

/* Returns the pause before the next connect. */
static uint64_t go_down(void)
{
    step(RFS_HEALTH_FAULT, RFS_DO_DISCONNECT, NULL);
    step(RFS_HEALTH_CLOSED, RFS_DO_NOTHING, NULL);
    return health.due_us - now_us;
}

START_TEST(a_link_drains_recovers_and_ignores_late_events)
{
    step(RFS_HEALTH_DUE, RFS_DO_CONNECT, "connecting");
    step(RFS_HEALTH_CONNECTED, RFS_DO_NOTHING, "ok");
    step(RFS_HEALTH_FAULT, RFS_DO_DISCONNECT, "draining");
    step(RFS_HEALTH_FAULT, RFS_DO_NOTHING, "draining");
    step(RFS_HEALTH_CONNECTED, RFS_DO_NOTHING, "draining");
    step(RFS_HEALTH_CLOSED, RFS_DO_NOTHING, "recovering");
    ck_assert(rfs_health_expected_up(&health));
    step(RFS_HEALTH_DUE, RFS_DO_CONNECT, "recovering");
    step(RFS_HEALTH_DUE, RFS_DO_DISCONNECT, "recovering");
    ck_assert(!rfs_health_expected_up(&health));
}

START_TEST(a_failed_link_is_probed_for_ever)
{
    for (unsigned attempt = 1; attempt <= 100; attempt++) {
        uint64_t pause_us;

        start_connect();
        pause_us = go_down();
        ck_assert_str_eq(rfs_health_name(&health),
                         attempt > ATTEMPT_LIMIT ? "failed" : "recovering");
        ck_assert_int_eq(pause_us > RFS_SECOND, attempt > ATTEMPT_LIMIT);
        ck_assert_uint_le(pause_us, 3 * RFS_SECOND);
    }
    come_up();
}

START_TEST(only_real_work_ends_the_back_off)
{
    uint64_t first_us;

    come_up();
    first_us = go_down();
    for (int i = 0; i < 4; i++) {
        come_up();
        go_down();
    }
    come_up();
    ck_assert_uint_gt(go_down(), 8 * first_us);
    come_up();
    health.good_reads = 100;
    ck_assert_uint_le(go_down(), 2 * first_us);
}

START_TEST(retiring_is_no_fault)
{
    come_up();
    step(RFS_HEALTH_RETIRE, RFS_DO_DISCONNECT, "draining");
    step(RFS_HEALTH_CLOSED, RFS_DO_NOTHING, "connecting");
    ck_assert(health.attempts == 0 && health.due_us <= now_us);
}

START_TEST(pauses_are_jittered)
{
    uint64_t random = 1;
    uint64_t first_us = rfs_backoff_us(3, ATTEMPT_LIMIT, &random);

    ck_assert_uint_ne(rfs_backoff_us(3, ATTEMPT_LIMIT, &random), first_us);
}

RFS_TESTS(health)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, a_link_drains_recovers_and_ignores_late_events);
    tcase_add_test(tests, a_failed_link_is_probed_for_ever);
    tcase_add_test(tests, only_real_work_ends_the_back_off);
    tcase_add_test(tests, retiring_is_no_fault);
    tcase_add_test(tests, pauses_are_jittered);
}
