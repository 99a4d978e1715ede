#include "fs/client/prefetch/track.h"
#include "tests/unit/suites.h"

#include <stdlib.h>
#include <string.h>

#define HEADER RFS_MIB
#define TENSOR (16 * RFS_MIB)
#define AT(number) (HEADER + (number)*TENSOR)
#define SIZE AT(RFS_COUNT_OF(names))
#define PLENTY RFS_GIB

static const char *const names[] = { "layers.0.up",   "layers.0.down", "layers.1.up",
                                     "layers.1.down", "layers.2.up",   "layers.2.down" };

static struct rfs_route *routes[RFS_ORDER_COUNT];
static struct rfs_track tracks[RFS_ORDER_COUNT];
static struct rfs_read_stream *streams[RFS_ORDER_COUNT];

static void set_up(void)
{
    struct rfs_tensor tensors[RFS_COUNT_OF(names)];
    struct rfs_header header = { .file_size = SIZE,
                                 .tensors = tensors,
                                 .count = RFS_COUNT_OF(names) };

    for (size_t i = 0; i < header.count; i++)
        tensors[i] = (struct rfs_tensor){ (const uint8_t *)names[i], strlen(names[i]), AT(i) };
    for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++) {
        routes[order] = rfs_route_create(&header, order);
        rfs_track_init(&tracks[order], order, SIZE);
        tracks[order].route = routes[order];
    }
}

static void tear_down(void)
{
    for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++) {
        rfs_track_finish(&tracks[order]);
        free(routes[order]);
    }
}

static void take(uint64_t start, uint64_t length)
{
    for (uint64_t offset = start; offset < start + length; offset += RFS_MIB) {
        for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++)
            streams[order] = rfs_track_follow(&tracks[order], offset, RFS_MIB);
    }
}

static struct rfs_reach reach(enum rfs_order order, uint64_t share)
{
    return rfs_track_reach(&tracks[order], streams[order], share);
}

START_TEST(a_route_by_name_jumps_about_the_file)
{
    struct rfs_span span = rfs_route_from_position(routes[RFS_BY_NAME], AT(0) + 5);

    ck_assert(rfs_route_straight(routes[RFS_BY_OFFSET]));
    ck_assert(!rfs_route_straight(routes[RFS_BY_NAME]));
    ck_assert_uint_eq(span.offset, AT(1) + 5);
    ck_assert_uint_eq(span.length, TENSOR - 5);
    ck_assert_uint_eq(rfs_route_tensor_end(routes[RFS_BY_NAME], AT(2)), AT(3));
    ck_assert_uint_eq(rfs_route_layer_end(routes[RFS_BY_NAME], AT(2)), AT(4));
}

START_TEST(a_step_ends_with_its_extent_or_its_tensor)
{
    ck_assert_uint_eq(rfs_track_step(&tracks[RFS_BY_OFFSET], 5, SIZE).length, 2 * RFS_MIB - 5);
    ck_assert_uint_eq(rfs_track_step(&tracks[RFS_BY_OFFSET], 5, 9).length, 4);
    ck_assert_uint_eq(rfs_track_step(&tracks[RFS_BY_NAME], AT(1) - 5, SIZE).length, 5);
}

START_TEST(scattered_reads_earn_no_window)
{
    for (uint64_t offset = 0; offset < SIZE; offset += RFS_MIB) {
        for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++)
            ck_assert(!rfs_read_stream_has_window(rfs_track_follow(&tracks[order], offset, 4096)));
    }
}

START_TEST(the_order_of_the_loader_scores_higher)
{
    enum rfs_order order = (enum rfs_order)_i;

    for (unsigned number = 0; number < 3; number++)
        take(AT(order == RFS_BY_NAME ? number ^ 1 : number), TENSOR);
    ck_assert_uint_eq(streams[order]->consumed, 3 * TENSOR);
    ck_assert_uint_gt(tracks[order].score, tracks[!order].score);
}

START_TEST(fetching_leaves_a_tensor_or_layer_only_after_the_loader_has)
{
    take(AT(0), TENSOR + 2 * RFS_MIB);
    ck_assert_uint_eq(reach(RFS_BY_OFFSET, PLENTY).stop, AT(1));
    take(AT(1) + 2 * RFS_MIB, TENSOR);
    ck_assert_uint_eq(reach(RFS_BY_OFFSET, PLENTY).stop, AT(2));
    take(AT(2) + 2 * RFS_MIB, RFS_MIB);
    ck_assert_uint_eq(reach(RFS_BY_OFFSET, PLENTY).stop, SIZE);
}

START_TEST(the_window_is_a_part_of_what_was_consumed_and_within_the_share)
{
    take(AT(0), 3 * TENSOR);
    ck_assert_uint_eq(reach(RFS_BY_OFFSET, PLENTY).fetch_end, AT(3) + 3 * TENSOR / 4);
    ck_assert_uint_eq(reach(RFS_BY_OFFSET, RFS_MIB).fetch_end, AT(3) + RFS_MIB);
    take(AT(3), TENSOR);
    ck_assert_uint_eq(reach(RFS_BY_OFFSET, PLENTY).fetch_end, AT(4) + 4 * TENSOR / 8);
}

START_TEST(an_expected_loader_has_a_window_at_once)
{
    struct rfs_read_stream *expected = rfs_track_expect(&tracks[RFS_BY_NAME], 64 * RFS_MIB);

    ck_assert(rfs_read_stream_has_window(expected));
    take(0, HEADER);
    ck_assert_ptr_eq(streams[RFS_BY_NAME], expected);
    ck_assert_uint_ge(reach(RFS_BY_NAME, PLENTY).fetch_end, HEADER + 8 * RFS_MIB);
}

RFS_TESTS(track)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_route_by_name_jumps_about_the_file);
    tcase_add_test(tests, a_step_ends_with_its_extent_or_its_tensor);
    tcase_add_test(tests, scattered_reads_earn_no_window);
    tcase_add_loop_test(tests, the_order_of_the_loader_scores_higher, 0, RFS_ORDER_COUNT);
    tcase_add_test(tests, fetching_leaves_a_tensor_or_layer_only_after_the_loader_has);
    tcase_add_test(tests, the_window_is_a_part_of_what_was_consumed_and_within_the_share);
    tcase_add_test(tests, an_expected_loader_has_a_window_at_once);
}
