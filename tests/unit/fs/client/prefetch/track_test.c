#include "fs/client/prefetch/track.h"
#include "tests/unit/suites.h"

#define SIZE RFS_GIB
#define PLENTY RFS_GIB

static struct rfs_track track;

static void set_up(void)
{
    rfs_track_init(&track, SIZE);
}

static void tear_down(void)
{
    rfs_track_finish(&track);
}

static struct rfs_read_stream *read_through(uint64_t start, uint64_t length)
{
    struct rfs_read_stream *stream = NULL;

    for (uint64_t offset = start; offset < start + length; offset += RFS_MIB)
        stream = rfs_track_follow(&track, offset, RFS_MIB);
    return stream;
}

START_TEST(scattered_reads_earn_no_window)
{
    for (uint64_t offset = 0; offset < SIZE; offset += RFS_MIB)
        ck_assert(!rfs_read_stream_has_window(rfs_track_follow(&track, offset, 4096)));
}

START_TEST(streams_that_take_turns_are_kept_apart)
{
    struct rfs_read_stream *first = read_through(0, 8 * RFS_MIB);
    struct rfs_read_stream *second = read_through(SIZE / 2, 2 * RFS_MIB);

    ck_assert_ptr_eq(read_through(8 * RFS_MIB, RFS_MIB), first);
    ck_assert(rfs_read_stream_has_window(first));
    ck_assert(!rfs_read_stream_has_window(second));
}

START_TEST(the_window_is_a_part_of_what_was_consumed_and_within_the_share)
{
    const struct rfs_read_stream *stream = read_through(0, 48 * RFS_MIB);

    ck_assert_uint_eq(rfs_track_reach(&track, stream, PLENTY, 0).fetch_end, 60 * RFS_MIB);
    ck_assert_uint_eq(rfs_track_reach(&track, stream, PLENTY, 0).lease_end, 78 * RFS_MIB);
    ck_assert_uint_eq(rfs_track_reach(&track, stream, PLENTY, 0).enough, 56 * RFS_MIB);
    ck_assert_uint_eq(rfs_track_reach(&track, stream, RFS_MIB, 0).enough, UINT64_MAX);
    ck_assert_uint_eq(rfs_track_reach(&track, stream, RFS_MIB, 0).fetch_end, 49 * RFS_MIB);
    stream = read_through(SIZE - 48 * RFS_MIB, 47 * RFS_MIB);
    ck_assert_uint_eq(rfs_track_reach(&track, stream, PLENTY, 0).lease_end, SIZE);
}

START_TEST(fast_rails_widen_the_window_as_far_as_the_share)
{
    const uint64_t front = 512 * RFS_MIB;
    const struct rfs_read_stream *stream = read_through(0, front);
    struct rfs_reach cramped = rfs_track_reach(&track, stream, 40 * RFS_MIB, 400000);

    ck_assert_uint_eq(rfs_track_reach(&track, stream, PLENTY, 0).fetch_end, front + 32 * RFS_MIB);
    ck_assert_uint_eq(rfs_track_reach(&track, stream, PLENTY, 400000).fetch_end, front + 125000000);
    ck_assert_uint_eq(cramped.fetch_end, front + 40 * RFS_MIB);
    ck_assert_uint_eq(cramped.lease_end, front + 100 * RFS_MIB);
}

START_TEST(the_window_soon_covers_all_relays)
{
    const struct rfs_read_stream *stream = read_through(0, 4 * RFS_MIB);

    track.relays = 1;
    ck_assert_uint_eq(rfs_track_reach(&track, stream, PLENTY, 0).fetch_end, 5 * RFS_MIB);
    track.relays = 16;
    ck_assert_uint_eq(rfs_track_reach(&track, stream, PLENTY, 0).fetch_end, 36 * RFS_MIB);
    read_through(4 * RFS_MIB, 60 * RFS_MIB);
    ck_assert_uint_eq(rfs_track_reach(&track, stream, PLENTY, 0).fetch_end, 576 * RFS_MIB);
    ck_assert_uint_eq(rfs_track_reach(&track, stream, PLENTY, 0).enough, 570 * RFS_MIB);
    ck_assert_uint_eq(rfs_track_reach(&track, stream, 96 * RFS_MIB, 0).fetch_end, 160 * RFS_MIB);
}

START_TEST(leases_are_asked_for_a_window_at_a_time)
{
    struct rfs_read_stream *stream = read_through(0, 128 * RFS_MIB);
    unsigned steps = 0;

    while (stream->front < 448 * RFS_MIB) {
        struct rfs_reach reach = rfs_track_reach(&track, stream, PLENTY, 0);

        steps += reach.lease_end > stream->leased_to;
        stream->leased_to = reach.lease_end;
        ck_assert_uint_gt(reach.lease_end, reach.fetch_end + 16 * RFS_MIB);
        read_through(stream->front, RFS_MIB);
    }
    ck_assert_uint_eq(steps, 10);
}

START_TEST(an_expected_loader_has_a_window_at_once)
{
    struct rfs_read_stream *expected = rfs_track_expect(&track, 63 * RFS_MIB);

    ck_assert(rfs_read_stream_has_window(expected));
    ck_assert_ptr_eq(read_through(0, RFS_MIB), expected);
    ck_assert_uint_eq(rfs_track_reach(&track, expected, PLENTY, 0).fetch_end, 17 * RFS_MIB);
}

START_TEST(a_read_finds_its_stream_on_either_side_of_any_front)
{
    for (uint64_t i = 0; i < 400; i++) {
        uint64_t start = (i % 100) * 10 * RFS_MIB + 3 * RFS_MIB + i * 4096;
        struct rfs_read_stream *stream = rfs_track_follow(&track, start, 4096);
        uint64_t front = stream->front;

        ck_assert_ptr_eq(rfs_track_follow(&track, front - 2 * RFS_MIB, 4096), stream);
        ck_assert_ptr_eq(rfs_track_follow(&track, front + 2 * RFS_MIB, 4096), stream);
        ck_assert_ptr_ne(rfs_track_follow(&track, stream->front + 2 * RFS_MIB + 1, 1), stream);
        if (i % 100 == 99) {
            tear_down();
            set_up();
        }
    }
}

START_TEST(the_stream_that_was_idle_longest_makes_room)
{
    read_through(0, 4 * RFS_MIB);
    read_through(8 * RFS_MIB, 4 * RFS_MIB);
    for (uint64_t i = 0; i < 255; i++)
        rfs_track_follow(&track, 16 * RFS_MIB + i * 3 * RFS_MIB, 4096);
    ck_assert(rfs_read_stream_has_window(read_through(12 * RFS_MIB, RFS_MIB)));
    ck_assert(!rfs_read_stream_has_window(read_through(4 * RFS_MIB, RFS_MIB)));
}

RFS_TESTS(track)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, scattered_reads_earn_no_window);
    tcase_add_test(tests, streams_that_take_turns_are_kept_apart);
    tcase_add_test(tests, the_window_is_a_part_of_what_was_consumed_and_within_the_share);
    tcase_add_test(tests, a_read_finds_its_stream_on_either_side_of_any_front);
    tcase_add_test(tests, the_stream_that_was_idle_longest_makes_room);
    tcase_add_test(tests, fast_rails_widen_the_window_as_far_as_the_share);
    tcase_add_test(tests, the_window_soon_covers_all_relays);
    tcase_add_test(tests, leases_are_asked_for_a_window_at_a_time);
    tcase_add_test(tests, an_expected_loader_has_a_window_at_once);
}
