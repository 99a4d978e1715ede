#include "server/backend/digest_key.h"
#include "tests/unit/suites.h"

#include <linux/magic.h>

#define FUSE_MAGIC 0x65735546

static const struct stat file = {
    .st_dev = 1, .st_ino = 12, .st_size = 100, .st_mtim = { 50, 7 }, .st_ctim = { 60, 8 }
};
static const struct rfs_file_place disk = {
    .filesystem_type = EXT4_SUPER_MAGIC, .filesystem_id = 3, .generation = 4, .path_hash = 5
};

static bool has_same_key(const struct stat *status, const struct rfs_file_place *place)
{
    struct rfs_hash before = rfs_digest_key(&file, &disk);
    struct rfs_hash after = rfs_digest_key(status, place);

    ck_assert(rfs_hash_known(&before));
    return rfs_hash_equal(&before, &after);
}

START_TEST(only_the_device_number_may_change)
{
    struct stat others[] = { file, file, file, file, file };
    struct rfs_file_place places[] = { disk, disk, disk };

    others[0].st_dev++;
    others[1].st_ino++;
    others[2].st_size++;
    others[3].st_mtim.tv_nsec++;
    others[4].st_ctim.tv_nsec++;
    places[0].filesystem_id++;
    places[1].generation++;
    places[2].path_hash++;
    for (size_t i = 0; i < RFS_COUNT_OF(others); i++)
        ck_assert(has_same_key(&others[i], &disk) == (i == 0));
    for (size_t i = 0; i < RFS_COUNT_OF(places); i++)
        ck_assert(!has_same_key(&file, &places[i]));
}

static const struct {
    struct timespec ctime;
    uint32_t filesystem_type;
    bool has_birth_time;
    bool has_key;
} ctimes[] = {
    { { 50, 7 }, EXT4_SUPER_MAGIC, true, true },
    { { 60, 0 }, EXT4_SUPER_MAGIC, true, false },
    { { 50, 7 }, NFS_SUPER_MAGIC, false, true },
    { { 50, 7 }, OVERLAYFS_SUPER_MAGIC, true, true },
    { { 50, 7 }, OVERLAYFS_SUPER_MAGIC, false, false },
    { { 50, 7 }, FUSE_MAGIC, true, false },
    { { 40, 7 }, FUSE_MAGIC, true, false },
    { { 60, 8 }, FUSE_MAGIC, false, true },
};

START_TEST(a_ctime_that_may_have_been_chosen_gives_no_key)
{
    const struct rfs_file_place place = { .filesystem_type = ctimes[_i].filesystem_type,
                                          .has_birth_time = ctimes[_i].has_birth_time };
    struct stat status = file;
    struct rfs_hash key;

    status.st_ctim = ctimes[_i].ctime;
    key = rfs_digest_key(&status, &place);
    ck_assert(rfs_hash_known(&key) == ctimes[_i].has_key);
}

RFS_TESTS(digest_key)
{
    tcase_add_test(tests, only_the_device_number_may_change);
    tcase_add_loop_test(tests, a_ctime_that_may_have_been_chosen_gives_no_key, 0,
                        RFS_COUNT_OF(ctimes));
}
