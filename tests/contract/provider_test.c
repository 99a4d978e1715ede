/* What transport/provider/link.h and transport/provider/gate.h promise, of every provider. */
#include "tests/contract/client.h"

#include <dirent.h>

/* A READ that was cut short may have any of its bytes, but must not claim to have landed. */
static void assert_each_delivered_or_path_fault(void)
{
    for (size_t i = 0; i < RFS_LINK_DEPTH; i++) {
        const struct test_read *read = &client.reads[i];

        if (read->wr.status == RFS_SUCCESS) {
            assert_delivered(read);
            continue;
        }
        ck_assert_msg(rfs_status_is_path_fault(read->wr.status), "READ %zu got %s", i,
                      rfs_status_names[read->wr.status]);
        ck_assert_uint_eq(read->landings, 0);
    }
}

static void assert_refused(struct test_read *read)
{
    ck_assert_int_eq(client_post(read), 0);
    AWAIT(!read->posted);
    ck_assert_str_eq(rfs_status_names[read->wr.status], "REM_ACCESS_ERR");
    assert_untouched(read);
}

static unsigned count_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    unsigned count = 0;

    ck_assert_ptr_nonnull(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

START_TEST(full_queues_bring_the_right_bytes)
{
    client_connect();
    for (int round = 0; round < 2; round++) {
        client_fill_queue();
        for (size_t i = 0; i < RFS_LINK_DEPTH; i++)
            assert_arrives(&client.reads[i]);
    }
}

/* Nothing else wakes the loop here, and no later post sends what a busy link has held back. */
START_TEST(a_stream_of_bulk_reads_ends_with_a_wake_up)
{
    struct rfs_completion_batch batch = { RFS_LINK_DEPTH * RFS_BLOCK_SIZE };

    client_connect();
    for (size_t i = 0; i < RFS_LINK_DEPTH; i++) {
        struct test_read *read = client_prepare(i, i * RFS_BLOCK_SIZE, RFS_BLOCK_SIZE);

        read->wr.batch = &batch;
        read->wr.bulk = true;
        ck_assert_int_eq(client_post(read), 0);
        if (i % 8 == 7)
            client_settle();
    }
    for (size_t i = 0; i < RFS_LINK_DEPTH; i++)
        assert_arrives(&client.reads[i]);
    client_disconnect();
    ck_assert_int_eq(batch.bytes_left, 0);
}

START_TEST(a_failure_does_not_wait_for_its_batch)
{
    struct rfs_completion_batch batch = { RFS_GIB };
    struct test_read *read;

    client_connect();
    read = client_prepare(0, 0, RFS_BLOCK_SIZE);
    read->wr.key ^= 1;
    read->wr.batch = &batch;
    assert_refused(read);
    ck_assert_int_eq(batch.bytes_left, RFS_GIB);
}

START_TEST(reads_of_any_size_bring_just_their_bytes)
{
    static const struct {
        uint64_t offset;
        uint32_t length;
    } ranges[] = { { 1, 1 },
                   { 4093, 4099 },
                   { 70001, 333333 },
                   { RFS_EXTENT_SIZE - 7, 7 },
                   { RFS_EXTENT_SIZE, RFS_EXTENT_SIZE } };

    client_connect();
    for (size_t i = 0; i < RFS_COUNT_OF(ranges); i++) {
        struct test_read *read = client_prepare(i, ranges[i].offset, ranges[i].length);

        ck_assert_int_eq(client_post(read), 0);
        assert_arrives(read);
        ck_assert_int_eq(client.memory.base[ranges[i].offset + ranges[i].length], 0);
    }
}

START_TEST(a_probe_lands_in_the_scratch_block)
{
    struct test_read *read;

    client_connect();
    read = client_prepare(0, 0, RFS_BLOCK_SIZE);
    read->wr.local = client.memory.scratch;
    ck_assert_int_eq(client_post(read), 0);
    assert_arrives(read);
}

START_TEST(a_bad_ticket_is_refused)
{
    struct server_report report;

    client.ticket.bytes[RFS_TICKET_SIZE - 1] ^= 1;
    client_start_connect();
    AWAIT(client.seen.connected || client.seen.broken);
    ck_assert(!client.seen.connected);
    report = server_ask(&client.server);
    ck_assert_uint_eq(report.refused, 1);
    ck_assert_uint_eq(report.admitted, 0);
    client.ticket.bytes[RFS_TICKET_SIZE - 1] ^= 1;
    assert_new_link_works();
}

START_TEST(a_wrong_key_gets_no_bytes_and_ends_the_link)
{
    struct test_read *wrong;
    const struct test_read *behind;

    client_connect();
    wrong = client_prepare(0, 0, RFS_BLOCK_SIZE);
    wrong->wr.key ^= 1;
    assert_refused(wrong);
    behind = client_post_block(1);
    client_settle();
    client_disconnect();
    ck_assert_int_eq(behind->wr.status, RFS_WR_FLUSH_ERR);
    assert_untouched(behind);
    assert_new_link_works();
}

START_TEST(the_failure_that_ends_a_link_comes_before_the_flushes)
{
    client_connect();
    for (size_t i = 0; i < RFS_LINK_DEPTH; i++) {
        struct test_read *read = client_prepare(i, i * RFS_BLOCK_SIZE, RFS_BLOCK_SIZE);

        read->wr.key ^= i == RFS_LINK_DEPTH / 2;
        ck_assert_int_eq(client_post(read), 0);
    }
    AWAIT(client.seen.failed);
    ck_assert_str_eq(rfs_status_names[client.seen.first_failure], "REM_ACCESS_ERR");
}

START_TEST(a_read_before_the_memory_gets_no_bytes)
{
    struct test_read *read;

    client_connect();
    read = client_prepare(0, 0, 4096);
    read->wr.remote--;
    assert_refused(read);
}

START_TEST(a_read_past_the_memory_gets_no_bytes)
{
    struct test_read *read;

    client_connect();
    read = client_prepare(0, SERVED_SLOTS * RFS_EXTENT_SIZE - 4096, 4096);
    read->wr.remote++;
    assert_refused(read);
}

/* The READs leave in the loop's next turn, so the first round ends the link before they have. */
START_TEST(disconnecting_completes_what_is_posted)
{
    client_connect();
    client_fill_queue();
    if (_i)
        client_settle();
    client_disconnect();
    assert_each_delivered_or_path_fault();
    assert_new_link_works();
}

START_TEST(disconnecting_needs_nothing_from_the_server)
{
    client_connect();
    server_freeze(&client.server);
    client_fill_queue();
    client_settle();
    client_disconnect();
    assert_each_delivered_or_path_fault();
    server_thaw(&client.server);
}

/* A frozen server keeps the connect from finishing, however many steps it gets to take. */
START_TEST(disconnecting_ends_a_connect_at_any_step)
{
    server_freeze(&client.server);
    for (int steps = 0; steps < 5; steps++) {
        client_start_connect();
        for (int i = 0; i < steps; i++)
            client_settle();
        client_disconnect();
        ck_assert(!client.seen.connected && !client.seen.broken);
    }
    server_thaw(&client.server);
    assert_new_link_works();
}

START_TEST(disrupting_breaks_an_idle_link)
{
    client_connect();
    client_disrupt();
    AWAIT(client.seen.broken);
    assert_new_link_works();
}

START_TEST(disrupting_fails_a_full_queue_as_a_path_fault)
{
    client_connect();
    client_fill_queue();
    client_settle();
    client_disrupt();
    AWAIT(client.seen.broken);
    client_disconnect();
    assert_each_delivered_or_path_fault();
}

START_TEST(disrupting_breaks_a_connect)
{
    server_freeze(&client.server);
    client_start_connect();
    client_disrupt();
    AWAIT(client.seen.broken);
    ck_assert(!client.seen.connected);
    server_thaw(&client.server);
}

START_TEST(a_killed_server_is_a_path_fault)
{
    client_connect();
    client_fill_queue();
    server_kill(&client.server);
    AWAIT(client.seen.broken || client.seen.failed);
    client_disconnect();
    assert_each_delivered_or_path_fault();
}

START_TEST(a_connect_that_nobody_listens_for_breaks)
{
    server_kill(&client.server);
    client_start_connect();
    AWAIT(client.seen.connected || client.seen.broken);
    ck_assert(!client.seen.connected);
}

START_TEST(a_link_that_the_server_ends_reads_no_more)
{
    const struct test_read *read;

    client_connect();
    server_end_links(&client.server);
    AWAIT(client.seen.broken);
    read = client_post_block(0);
    client_disconnect();
    assert_untouched(read);
    assert_new_link_works();
}

START_TEST(closed_links_leave_nothing_on_either_side)
{
    unsigned before;

    assert_new_link_works();
    before = count_descriptors();
    for (int i = 0; i < 5; i++)
        assert_new_link_works();
    ck_assert_uint_eq(count_descriptors(), before);
    client_disconnect();
    while (server_ask(&client.server).open)
        continue;
}

START_TEST(reads_are_one_sided)
{
    client_connect();
    server_freeze(&client.server);
    client_fill_queue();
    for (size_t i = 0; i < RFS_LINK_DEPTH; i++)
        assert_arrives(&client.reads[i]);
    server_thaw(&client.server);
}

RFS_TESTS(provider)
{
    tcase_add_checked_fixture(tests, client_set_up, client_tear_down);
    tcase_add_test(tests, full_queues_bring_the_right_bytes);
    tcase_add_test(tests, a_stream_of_bulk_reads_ends_with_a_wake_up);
    tcase_add_test(tests, a_failure_does_not_wait_for_its_batch);
    tcase_add_test(tests, reads_of_any_size_bring_just_their_bytes);
    tcase_add_test(tests, a_probe_lands_in_the_scratch_block);
    tcase_add_test(tests, a_bad_ticket_is_refused);
    tcase_add_test(tests, a_wrong_key_gets_no_bytes_and_ends_the_link);
    tcase_add_test(tests, the_failure_that_ends_a_link_comes_before_the_flushes);
    tcase_add_test(tests, a_read_before_the_memory_gets_no_bytes);
    tcase_add_test(tests, a_read_past_the_memory_gets_no_bytes);
    tcase_add_loop_test(tests, disconnecting_completes_what_is_posted, 0, 2);
    tcase_add_test(tests, disconnecting_needs_nothing_from_the_server);
    tcase_add_test(tests, disconnecting_ends_a_connect_at_any_step);
    tcase_add_test(tests, disrupting_breaks_an_idle_link);
    tcase_add_test(tests, disrupting_fails_a_full_queue_as_a_path_fault);
    tcase_add_test(tests, disrupting_breaks_a_connect);
    tcase_add_test(tests, a_killed_server_is_a_path_fault);
    tcase_add_test(tests, a_connect_that_nobody_listens_for_breaks);
    tcase_add_test(tests, a_link_that_the_server_ends_reads_no_more);
    tcase_add_test(tests, closed_links_leave_nothing_on_either_side);
    if (verbs_address())
        tcase_add_test(tests, reads_are_one_sided);
}
