#include "tests/unit/suites.h"
#include "transport/provider/memory.h"

static struct rfs_memory memory;

static void reserve(uint64_t bytes)
{
    struct rfs_error error;

    ck_assert_int_eq(rfs_memory_create(&memory, bytes, &error), 0);
}

static void tear_down(void)
{
    rfs_memory_destroy(&memory);
}

static const uint64_t sizes[] = { RFS_MIN_MEMORY, 18 * RFS_MIB, 1026 * RFS_MIB, 100 * RFS_GIB };

START_TEST(regions_cover_the_slots_once_and_in_order)
{
    size_t count = 0;
    size_t offset = 0;

    reserve(sizes[_i]);
    while (offset < sizes[_i]) {
        struct rfs_region region = rfs_memory_region(&memory, memory.base + offset);

        ck_assert_ptr_eq(region.base, memory.base + offset);
        ck_assert_uint_eq(region.index, count);
        ck_assert_uint_eq(rfs_memory_region(&memory, region.base + region.size - 1).index, count);
        ck_assert_uint_eq(region.size % RFS_EXTENT_SIZE, 0);
        ck_assert_uint_le(region.size, rfs_clamp(offset / 4, RFS_EXTENT_SIZE, 256 * RFS_MIB));
        offset += region.size;
        count++;
    }
    ck_assert_uint_eq(offset, sizes[_i]);
    ck_assert_uint_eq(rfs_memory_region(&memory, memory.scratch).index, count);
    ck_assert_uint_eq(rfs_memory_region_count(&memory), count + 1);
}

START_TEST(a_hundred_gib_take_hundreds_of_regions)
{
    reserve(100 * RFS_GIB);
    ck_assert_uint_lt(rfs_memory_region_count(&memory), 500);
}

START_TEST(registering_stays_a_bounded_way_ahead)
{
    reserve(100 * RFS_GIB);
    ck_assert_uint_eq(rfs_memory_wanted_bytes(&memory, memory.base), 4 * RFS_MIB);
    ck_assert_uint_eq(rfs_memory_wanted_bytes(&memory, memory.base + 64 * RFS_MIB), 96 * RFS_MIB);
    ck_assert_uint_eq(rfs_memory_wanted_bytes(&memory, memory.base + 50 * RFS_GIB), 51 * RFS_GIB);
    ck_assert_uint_eq(rfs_memory_wanted_bytes(&memory, memory.scratch - 1), 100 * RFS_GIB);
    ck_assert_uint_eq(rfs_memory_wanted_bytes(&memory, memory.scratch), 0);
}

RFS_TESTS(memory)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, regions_cover_the_slots_once_and_in_order, 0, RFS_COUNT_OF(sizes));
    tcase_add_test(tests, a_hundred_gib_take_hundreds_of_regions);
    tcase_add_test(tests, registering_stays_a_bounded_way_ahead);
}
