/* Each fault of transport/provider/fault.h, on a real link. */
#include "tests/contract/client.h"

#include <errno.h>

static void inject(struct rfs_fault fault)
{
    fault.count = fault.count ? fault.count : RFS_UNTIL_CLEARED;
    rfs_faulty_inject(&client.faulty, &fault, client.seen.in_flight == 0);
}

static void clear(void)
{
    inject((struct rfs_fault){ .kind = RFS_FAULT_CLEAR });
}

static size_t armed_count(void)
{
    json_t *names = rfs_faulty_stats(&client.faulty);
    size_t count = json_array_size(names);

    json_decref(names);
    return count;
}

START_TEST(a_delayed_read_arrives_no_sooner)
{
    const uint64_t delay_us = 20 * RFS_MILLISECOND;
    uint64_t start_us;

    client_connect();
    inject((struct rfs_fault){ .kind = RFS_FAULT_DELAY, .delay_us = delay_us });
    start_us = rfs_now_us();
    assert_arrives(client_post_block(0));
    ck_assert_uint_ge(rfs_now_us() - start_us, delay_us);
}

START_TEST(a_stalled_read_waits_until_cleared)
{
    const struct test_read *stalled;

    client_connect();
    inject((struct rfs_fault){ .kind = RFS_FAULT_STALL, .count = 1 });
    stalled = client_post_block(0);
    assert_arrives(client_post_block(1));
    ck_assert(stalled->posted);
    assert_untouched(stalled);
    clear();
    assert_arrives(stalled);
}

START_TEST(disconnecting_flushes_held_reads)
{
    client_connect();
    inject((struct rfs_fault){ .kind = RFS_FAULT_DELAY, .delay_us = 3600 * RFS_SECOND });
    inject((struct rfs_fault){ .kind = RFS_FAULT_STALL, .count = RFS_LINK_DEPTH / 2 });
    client_fill_queue();
    client_disconnect();
    for (size_t i = 0; i < RFS_LINK_DEPTH; i++) {
        ck_assert_int_eq(client.reads[i].wr.status, RFS_WR_FLUSH_ERR);
        assert_untouched(&client.reads[i]);
    }
}

START_TEST(qp_error_breaks_the_link_once)
{
    client_connect();
    inject((struct rfs_fault){ .kind = RFS_FAULT_QP_ERROR });
    AWAIT(client.seen.broken);
    ck_assert_uint_eq(armed_count(), 0);
    assert_new_link_works();
}

START_TEST(post_error_refuses_until_spent)
{
    struct test_read *read;

    client_connect();
    inject((struct rfs_fault){ .kind = RFS_FAULT_POST_ERROR, .post_errno = EAGAIN, .count = 2 });
    read = client_prepare(0, 0, RFS_BLOCK_SIZE);
    ck_assert_int_eq(client_post(read), -EAGAIN);
    ck_assert_int_eq(client_post(read), -EAGAIN);
    ck_assert_int_eq(client_post(read), 0);
    assert_arrives(read);
}

START_TEST(a_completion_carries_the_forced_status)
{
    client_connect();
    for (enum rfs_status status = RFS_LOC_LEN_ERR; status < RFS_STATUS_COUNT; status++) {
        const struct test_read *read;

        inject((struct rfs_fault){ .kind = RFS_FAULT_COMPLETION, .status = status, .count = 1 });
        read = client_post_block(0);
        AWAIT(!read->posted);
        ck_assert_int_eq(read->wr.status, status);
    }
    assert_new_link_works();
}

START_TEST(only_an_idle_link_gets_a_synthesized_completion)
{
    const struct rfs_fault fault = {
        .kind = RFS_FAULT_COMPLETION, .status = RFS_REM_ACCESS_ERR, .synthesize = true, .count = 1
    };

    client_connect();
    inject(fault);
    ck_assert_uint_eq(client.seen.synthesized, 1);
    ck_assert_int_eq(client.seen.first_failure, RFS_REM_ACCESS_ERR);
    ck_assert_uint_eq(armed_count(), 0);
    client_post_block(0);
    inject(fault);
    ck_assert_uint_eq(client.seen.synthesized, 1);
    ck_assert_uint_eq(armed_count(), 1);
}

START_TEST(corruption_comes_before_the_data_is_checked)
{
    struct test_read *read;

    client_connect();
    inject((struct rfs_fault){ .kind = RFS_FAULT_CORRUPT, .count = 1 });
    read = client_post_block(0);
    AWAIT(!read->posted);
    ck_assert_int_eq(read->wr.status, RFS_SUCCESS);
    ck_assert(read->landings == 1 && !read->right_on_landing);
    read->landings = 0;
    ck_assert_int_eq(client_post(read), 0);
    assert_arrives(read);
}

START_TEST(unreachable_swallows_connects_until_cleared)
{
    client_connect();
    inject((struct rfs_fault){ .kind = RFS_FAULT_UNREACHABLE });
    AWAIT(client.seen.broken);
    client_disconnect();
    client_start_connect();
    client_settle();
    client_disconnect();
    ck_assert(!client.seen.connected && !client.seen.broken);
    clear();
    assert_new_link_works();
    ck_assert_uint_eq(client.grant.admitted, 2);
}

START_TEST(control_error_is_left_for_the_owner_to_spend)
{
    client_connect();
    inject((struct rfs_fault){ .kind = RFS_FAULT_CONTROL_ERROR, .count = 1 });
    assert_arrives(client_post_block(0));
    ck_assert(rfs_faulty_triggers(&client.faulty, RFS_FAULT_CONTROL_ERROR));
    ck_assert(!rfs_faulty_triggers(&client.faulty, RFS_FAULT_CONTROL_ERROR));
}

START_TEST(faults_outlast_a_link_but_not_clear)
{
    client_connect();
    inject((struct rfs_fault){ .kind = RFS_FAULT_POST_ERROR, .post_errno = EIO });
    inject((struct rfs_fault){ .kind = RFS_FAULT_CORRUPT });
    inject((struct rfs_fault){ .kind = RFS_FAULT_STALL });
    client_disconnect();
    client_connect();
    ck_assert_uint_eq(armed_count(), 3);
    ck_assert_int_eq(client_post(client_prepare(0, 0, RFS_BLOCK_SIZE)), -EIO);
    clear();
    ck_assert_uint_eq(armed_count(), 0);
    assert_arrives(client_post_block(0));
}

RFS_TESTS(fault)
{
    tcase_add_checked_fixture(tests, client_set_up_filtered, client_tear_down);
    tcase_add_test(tests, a_delayed_read_arrives_no_sooner);
    tcase_add_test(tests, a_stalled_read_waits_until_cleared);
    tcase_add_test(tests, disconnecting_flushes_held_reads);
    tcase_add_test(tests, qp_error_breaks_the_link_once);
    tcase_add_test(tests, post_error_refuses_until_spent);
    tcase_add_test(tests, a_completion_carries_the_forced_status);
    tcase_add_test(tests, only_an_idle_link_gets_a_synthesized_completion);
    tcase_add_test(tests, corruption_comes_before_the_data_is_checked);
    tcase_add_test(tests, unreachable_swallows_connects_until_cleared);
    tcase_add_test(tests, control_error_is_left_for_the_owner_to_spend);
    tcase_add_test(tests, faults_outlast_a_link_but_not_clear);
}
