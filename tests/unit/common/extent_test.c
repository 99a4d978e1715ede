#include "common/extent.h"
#include "tests/unit/suites.h"

START_TEST(files_end_in_a_short_extent)
{
    ck_assert_uint_eq(rfs_extent_count(0), 0);
    ck_assert_uint_eq(rfs_extent_count(RFS_EXTENT_SIZE), 1);
    ck_assert_uint_eq(rfs_extent_count(RFS_EXTENT_SIZE + 1), 2);
    ck_assert_uint_eq(rfs_extent_length(8 * RFS_GIB + 1, 0), RFS_EXTENT_SIZE);
    ck_assert_uint_eq(rfs_extent_length(8 * RFS_GIB + 1, 8 * RFS_GIB / RFS_EXTENT_SIZE), 1);
}

START_TEST(ranges_become_masks)
{
    ck_assert_uint_eq(rfs_blocks_between(0, RFS_EXTENT_SIZE), UINT32_MAX);
    ck_assert_uint_eq(rfs_blocks_between(0, RFS_BLOCK_SIZE), 0x1);
    ck_assert_uint_eq(rfs_blocks_between(RFS_BLOCK_SIZE - 1, RFS_BLOCK_SIZE + 1), 0x3);
    ck_assert_uint_eq(rfs_blocks_between(RFS_EXTENT_SIZE - 1, RFS_EXTENT_SIZE), 0x80000000);
}

START_TEST(the_first_run_may_reach_the_top_bit)
{
    ck_assert_uint_eq(rfs_blocks_first_run(0), 0);
    ck_assert_uint_eq(rfs_blocks_first_run(0xf6), 0x6);
    ck_assert_uint_eq(rfs_blocks_first_run(0xc0000000), 0xc0000000);
    ck_assert_uint_eq(rfs_blocks_first_run(UINT32_MAX), UINT32_MAX);
}

START_TEST(masks_become_bytes)
{
    const uint32_t length = 2 * RFS_BLOCK_SIZE + 7;

    ck_assert_uint_eq(rfs_blocks_start(0x6), RFS_BLOCK_SIZE);
    ck_assert_uint_eq(rfs_blocks_end(0x3, length), 2 * RFS_BLOCK_SIZE);
    ck_assert_uint_eq(rfs_blocks_end(0x6, length), length);
    ck_assert_uint_eq(rfs_blocks_bytes(0x3, length), 2 * RFS_BLOCK_SIZE);
    ck_assert_uint_eq(rfs_blocks_bytes(0x5, length), RFS_BLOCK_SIZE + 7);
    ck_assert_uint_eq(rfs_blocks_bytes(UINT32_MAX, RFS_EXTENT_SIZE), RFS_EXTENT_SIZE);
}

RFS_TESTS(extent)
{
    tcase_add_test(tests, files_end_in_a_short_extent);
    tcase_add_test(tests, ranges_become_masks);
    tcase_add_test(tests, the_first_run_may_reach_the_top_bit);
    tcase_add_test(tests, masks_become_bytes);
}
