#include "tests/unit/suites.h"
#include "transport/client/pacer.h"

enum { SERVERS = 2 * RFS_PACER_PLACES };

static struct rfs_loop *loop;
static struct rfs_pacer pacer;
static struct rfs_pacer_place places[SERVERS];
static size_t order[2 * SERVERS];
static size_t admissions;

static void admitted(struct rfs_pacer_place *place)
{
    ck_assert_uint_le(pacer.held - (place->is_retry ? 0 : pacer.held_for_retries),
                      RFS_PACER_PLACES);
    order[admissions++] = (size_t)(place - places);
}

static void await_admissions(size_t count)
{
    while (admissions < count)
        rfs_loop_turn(loop);
}

static void set_up(void)
{
    ck_assert_int_eq(rfs_loop_create(&loop), 0);
    rfs_pacer_init(&pacer, loop);
    for (size_t i = 0; i < SERVERS; i++)
        places[i].admitted = admitted;
}

static void tear_down(void)
{
    for (size_t i = 0; i < SERVERS; i++)
        rfs_pacer_leave(&places[i]);
    ck_assert(pacer.held == 0 && !rfs_list_linked(&pacer.admit.in_loop));
    rfs_loop_destroy(loop);
}

START_TEST(first_attempts_go_first_and_free_their_places_when_refused)
{
    for (size_t i = 0; i < SERVERS; i++)
        rfs_pacer_wait(&pacer, &places[i], i < RFS_PACER_PLACES);
    await_admissions(RFS_PACER_PLACES);
    ck_assert_uint_eq(admissions, RFS_PACER_PLACES);
    ck_assert_uint_eq(order[0], RFS_PACER_PLACES);
    rfs_pacer_note_refusal(&places[RFS_PACER_PLACES]);
    ck_assert_uint_eq(pacer.held, RFS_PACER_PLACES - 1);
    await_admissions(RFS_PACER_PLACES + 1);
    ck_assert_uint_eq(order[RFS_PACER_PLACES], 0);
}

START_TEST(retries_that_are_refused_at_once_keep_to_the_rate_and_take_turns)
{
    uint64_t start_us = rfs_now_us();

    for (size_t i = 0; i < SERVERS; i++)
        rfs_pacer_wait(&pacer, &places[i], true);
    await_admissions(RFS_PACER_PLACES);
    for (size_t i = 0; i < RFS_PACER_PLACES; i++) {
        rfs_pacer_note_refusal(&places[i]);
        rfs_pacer_wait(&pacer, &places[i], true);
    }
    await_admissions(SERVERS + 1);
    ck_assert_uint_ge(rfs_now_us() - start_us, 2 * RFS_RETRY_PLACE_US);
    ck_assert_uint_eq(order[RFS_PACER_PLACES], RFS_PACER_PLACES);
    ck_assert_uint_lt(order[SERVERS], RFS_PACER_PLACES);
}

static void hold_every_place_for_a_retry(void)
{
    pacer.answer_us = RFS_SECOND;
    for (size_t i = 0; i < RFS_PACER_PLACES; i++)
        rfs_pacer_wait(&pacer, &places[i], true);
    await_admissions(RFS_PACER_PLACES);
}

START_TEST(a_first_attempt_waits_for_no_retry)
{
    hold_every_place_for_a_retry();
    rfs_pacer_wait(&pacer, &places[RFS_PACER_PLACES], false);
    await_admissions(RFS_PACER_PLACES + 1);
    ck_assert_uint_eq(pacer.held, RFS_PACER_PLACES + 1);
}

START_TEST(one_slow_answer_does_not_slow_the_retries_that_are_refused)
{
    hold_every_place_for_a_retry();
    ck_assert_uint_gt(places[0].expiry.due_us, places[0].since_us + RFS_RETRY_PLACE_US);
    rfs_pacer_note_refusal(&places[0]);
    ck_assert_uint_eq(places[0].expiry.due_us, places[0].since_us + RFS_RETRY_PLACE_US);
}

RFS_TESTS(pacer)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, first_attempts_go_first_and_free_their_places_when_refused);
    tcase_add_test(tests, retries_that_are_refused_at_once_keep_to_the_rate_and_take_turns);
    tcase_add_test(tests, a_first_attempt_waits_for_no_retry);
    tcase_add_test(tests, one_slow_answer_does_not_slow_the_retries_that_are_refused);
}
