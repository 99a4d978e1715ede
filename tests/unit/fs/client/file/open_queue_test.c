#include "fs/client/file/open_queue.h"
#include "tests/unit/suites.h"

enum { OPENS = 4 * RFS_OPENS_AT_ONCE };

static struct rfs_loop *loop;
static struct rfs_open_queue queue;
static struct rfs_queued_open opens[OPENS];
static size_t sent;

static void send_open(struct rfs_queued_open *open)
{
    ck_assert_ptr_eq(open, &opens[sent++]);
    rfs_open_queue_note_sent(&queue, open);
}

static void set_up(void)
{
    ck_assert_int_eq(rfs_loop_create(&loop), 0);
    rfs_open_queue_init(&queue, loop, send_open);
    for (size_t i = 0; i < OPENS; i++)
        rfs_open_queue_add(&queue, &opens[i]);
}

static void tear_down(void)
{
    for (size_t i = 0; i < OPENS; i++)
        rfs_open_queue_remove(&queue, &opens[i]);
    ck_assert(queue.sent_count == 0 && !rfs_list_linked(&queue.timer.in_loop));
    rfs_loop_destroy(loop);
}

static void turn_until_more_are_sent(void)
{
    for (size_t before = sent; sent == before;)
        rfs_loop_turn(loop);
}

START_TEST(each_answer_lets_another_open_go)
{
    turn_until_more_are_sent();
    ck_assert_uint_eq(sent, RFS_OPENS_AT_ONCE);
    ck_assert(!rfs_open_queue_has_room(&queue));
    for (size_t i = 0; sent < OPENS; i++) {
        rfs_open_queue_remove(&queue, &opens[i]);
        turn_until_more_are_sent();
        ck_assert_uint_eq(queue.sent_count, RFS_OPENS_AT_ONCE);
    }
}

START_TEST(opens_that_hang_stop_counting)
{
    turn_until_more_are_sent();
    for (size_t i = 0; i < sent; i++)
        opens[i].sent_us = 0;
    rfs_timer_soon(loop, &queue.timer);
    rfs_loop_turn(loop);
    ck_assert_uint_eq(sent, (size_t)2 * RFS_OPENS_AT_ONCE);
}

START_TEST(a_refusal_pauses_the_queue_for_longer_each_time)
{
    uint64_t first_us;

    rfs_open_queue_pause(&queue);
    first_us = queue.pause_us;
    turn_until_more_are_sent();
    ck_assert_uint_ge(opens[0].sent_us, queue.paused_until_us);
    rfs_open_queue_pause(&queue);
    ck_assert_uint_gt(queue.pause_us, first_us);
}

RFS_TESTS(open_queue)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, each_answer_lets_another_open_go);
    tcase_add_test(tests, opens_that_hang_stop_counting);
    tcase_add_test(tests, a_refusal_pauses_the_queue_for_longer_each_time);
}
