/* The limit, eviction and pins. */
#include "tests/unit/fs/cache/cache_fixture.h"

#define LIMIT (32 * RFS_MIB)

/* Loads `count` shards as a loader does, with a look at each header first. Returns the hits. */
static uint64_t load_model(uint64_t name, uint64_t count, uint64_t shard_size)
{
    uint64_t hit = 0;

    for (uint64_t i = name * 10000; i < name * 10000 + count; i++) {
        struct sample shard = { .version = i, .content = i, .size = shard_size };
        struct rfs_cache_entry *entry = sample_open(&shard);

        if (shard_size > RFS_MIB && !sample_read(&shard, entry, 0, 1))
            sample_write(&shard, entry, 0, 1);
        rfs_cache_close(entry);
        hit += sample_load(&shard);
    }
    cache_settle();
    ck_assert_uint_le(cache_disk_usage(), cache_stat("limit"));
    return hit;
}

START_TEST(a_model_larger_than_the_cache_keeps_hitting)
{
    uint64_t shards = _i & 1 ? 8 : 1;

    cache_start(LIMIT);
    load_model(1, shards, 2 * LIMIT / shards);
    for (int round = 0; round < 3; round++) {
        if (_i & 2)
            cache_restart();
        ck_assert_uint_gt(load_model(1, shards, 2 * LIMIT / shards), LIMIT * 8 / 10);
    }
}
END_TEST

START_TEST(a_new_model_replaces_an_old_one_at_once)
{
    cache_start(LIMIT);
    load_model(1, 3, 8 * RFS_MIB);
    load_model(1, 3, 8 * RFS_MIB);
    load_model(2, 3, 8 * RFS_MIB);
    ck_assert_uint_eq(load_model(2, 3, 8 * RFS_MIB), 24 * RFS_MIB);
}
END_TEST

START_TEST(an_old_model_returns_on_its_second_load)
{
    cache_start(LIMIT);
    load_model(1, 3, 8 * RFS_MIB);
    load_model(2, 3, 8 * RFS_MIB);
    load_model(1, 3, 8 * RFS_MIB);
    load_model(1, 3, 8 * RFS_MIB);
    ck_assert_uint_eq(load_model(1, 3, 8 * RFS_MIB), 24 * RFS_MIB);
}
END_TEST

START_TEST(a_model_that_is_only_opened_counts_as_used)
{
    struct sample hot = { .version = 1, .content = 1, .size = 12 * RFS_MIB };

    cache_start(LIMIT);
    sample_load(&hot);
    load_model(1, 1, 12 * RFS_MIB);
    rfs_cache_close(sample_open(&hot));
    load_model(2, 1, 12 * RFS_MIB);
    ck_assert_uint_eq(sample_cached(&hot), hot.size);
}
END_TEST

START_TEST(a_small_file_costs_a_large_one_only_its_end)
{
    struct sample large = { .version = 1, .content = 1, .size = 31 * RFS_MIB };

    cache_start(LIMIT);
    sample_load(&large);
    load_model(1, 2, RFS_MIB);
    ck_assert_uint_eq(load_model(1, 2, RFS_MIB), 2 * RFS_MIB);
    ck_assert_uint_ge(sample_cached(&large), 26 * RFS_MIB);
    ck_assert_uint_eq(cache_stat("checksum_errors"), 0);
}
END_TEST

START_TEST(tiny_files_count_as_what_they_take)
{
    cache_start(RFS_MIB);
    load_model(1, 600, 10);
    ck_assert_uint_gt(cache_stat("entries"), 50);
    ck_assert_uint_ge(cache_stat("used"), cache_disk_usage());
}
END_TEST

START_TEST(a_lower_limit_shrinks_the_cache)
{
    load_model(1, 2, LIMIT);
    cache_start(LIMIT / 2);
    cache_settle();
    ck_assert_uint_le(cache_disk_usage(), LIMIT / 2);
    ck_assert_uint_gt(cache_disk_usage(), LIMIT / 4);
}
END_TEST

START_TEST(a_pin_lasts_until_it_is_taken_off)
{
    struct sample pinned = { .version = 1, .content = 1, .size = 20 * RFS_MIB };
    struct rfs_cache_entry *entry;

    cache_start(LIMIT);
    entry = sample_open(&pinned);
    ck_assert(rfs_cache_hold(entry));
    ck_assert_uint_gt(rfs_cache_promised(cache), pinned.size);
    sample_load(&pinned);
    rfs_cache_pin(entry);
    rfs_cache_close(entry);
    cache_restart();
    load_model(1, 4, 8 * RFS_MIB);
    ck_assert_uint_eq(rfs_cache_evict(cache, CHOOSE("/models/1")).kept, 1);
    ck_assert_uint_eq(sample_cached(&pinned), pinned.size);
    ck_assert_uint_eq(rfs_cache_unpin(cache, CHOOSE("/models/1")).entries, 1);
    ck_assert_uint_lt(rfs_cache_promised(cache), RFS_MIB);
    load_model(2, 4, 8 * RFS_MIB);
    ck_assert_uint_eq(sample_cached(&pinned), 0);
}
END_TEST

RFS_TESTS(cache_room)
{
    tcase_add_checked_fixture(tests, cache_set_up, cache_tear_down);
    tcase_add_loop_test(tests, a_model_larger_than_the_cache_keeps_hitting, 0, 4);
    tcase_add_test(tests, a_new_model_replaces_an_old_one_at_once);
    tcase_add_test(tests, an_old_model_returns_on_its_second_load);
    tcase_add_test(tests, a_model_that_is_only_opened_counts_as_used);
    tcase_add_test(tests, a_small_file_costs_a_large_one_only_its_end);
    tcase_add_test(tests, tiny_files_count_as_what_they_take);
    tcase_add_test(tests, a_lower_limit_shrinks_the_cache);
    tcase_add_test(tests, a_pin_lasts_until_it_is_taken_off);
}
