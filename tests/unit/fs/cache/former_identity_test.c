#include "tests/unit/fs/cache/cache_fixture.h"

static const struct sample stored = { .version = 1, .content = 1, .size = RFS_MIB };
static const struct sample renamed = { .version = 2, .content = 1, .size = RFS_MIB };

START_TEST(an_entry_is_found_by_its_former_identity_and_takes_the_new_one)
{
    const struct rfs_cache_key key = {
        .identity = rfs_hash_of(&renamed.version, sizeof(renamed.version)),
        .former_identity = rfs_hash_of(&stored.version, sizeof(stored.version)),
        .size = stored.size,
        .path = "/models/1",
    };
    struct rfs_cache_entry *entry;

    sample_load(&stored);
    cache_restart();
    entry = rfs_cache_open(cache, &key);
    ck_assert_uint_eq(rfs_cache_stored(entry), stored.size);
    rfs_cache_close(entry);
    cache_restart();
    ck_assert_uint_eq(sample_cached(&renamed), stored.size);
    ck_assert_uint_eq(sample_cached(&stored), stored.size);
}

RFS_TESTS(former_identity)
{
    tcase_add_checked_fixture(tests, cache_set_up, cache_tear_down);
    tcase_add_test(tests, an_entry_is_found_by_its_former_identity_and_takes_the_new_one);
}
