#include "server/backend/local_file.h"
#include "server/lease/arena.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct rfs_disks disks;
static struct rfs_exports exports;
static struct rfs_versions versions;
static struct rfs_local_files files;

static void ignore(struct rfs_local_file *file)
{
    (void)file;
}

static void set_up(void)
{
    char specification[] = "models=.";
    struct rfs_error error;

    scratch_set_up();
    versions = (struct rfs_versions){ 0 };
    files = (struct rfs_local_files){ .versions = &versions, .disks = &disks, .digested = ignore };
    ck_assert_int_eq(rfs_exports_open(&exports, (char *[]){ specification }, 1, 0, NULL, &error),
                     0);
    ck_assert_int_eq(rfs_disks_init(&disks, test_loop, &error), 0);
    ck_assert_int_eq(rfs_exports_start(&exports, NULL, &files, &error), 0);
}

static void tear_down(void)
{
    TURN_UNTIL(exports.each[0]->references == 1);
    rfs_exports_free(&exports);
    scratch_settle();
    rfs_disks_destroy(&disks);
    rfs_table_clear(&versions.open, NULL);
    rfs_table_clear(&files.by_inode, NULL);
    scratch_tear_down();
}

static struct rfs_local_file *open_weights(void)
{
    char top[] = ".";
    const struct rfs_root root = { .export = exports.each[0], .below = top };
    struct rfs_local_file *file;
    struct rfs_error error;

    ck_assert_int_eq(rfs_local_file_open(&root, "weights", &file, &error), 0);
    return file;
}

/* Opens run on disk threads, so they reach the loop in any order. */
START_TEST(a_slow_open_gets_no_digest_of_bytes_that_were_written_after_it)
{
    const struct timespec times[] = { { .tv_sec = 9 }, { .tv_sec = 9 } };
    const struct rfs_hash hash = rfs_hash_of("new", 3);
    int writer = open("weights", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct rfs_local_file *before;
    struct rfs_local_file *after;

    ck_assert(pwrite(writer, "old", 3, 0) == 3 && futimens(writer, times) == 0);
    before = open_weights();
    ck_assert(pwrite(writer, "new", 3, 0) == 3 && futimens(writer, times) == 0);
    close(writer);
    after = rfs_local_file_share(open_weights());
    rfs_local_file_learn(after, 0, &hash);
    before = rfs_local_file_share(before);
    ck_assert(rfs_hash_known(&after->record.digest));
    ck_assert(!rfs_hash_known(&before->record.digest));
    rfs_version_put(&before->version);
    rfs_version_put(&after->version);
}

static const struct {
    const char *name;
    bool deleted;
} new_names[] = {
    { ".nfs0000000000a1b2c300000007", true },
    { ".fuse_hidden0000001f00000002", true },
    { ".nfs", false },
    { ".nfs-notes-for-the-new-store", false },
    { "renamed", false },
};

/* Kept open for its digest, such a file would keep its directory from being removed. */
START_TEST(a_file_with_a_hidden_name_of_nfs_or_libfuse_counts_as_deleted)
{
    struct rfs_local_file *file;

    ck_assert_int_eq(mknod("weights", S_IFREG | 0600, 0), 0);
    file = rfs_local_file_share(open_weights());
    ck_assert_int_eq(rename("weights", new_names[_i].name), 0);
    ck_assert_int_eq(rfs_local_file_is_deleted(file), new_names[_i].deleted);
    rfs_version_put(&file->version);
}

static void require_filled(struct rfs_arena_slot *slot, const struct rfs_error *error)
{
    ck_assert(slot->ready && !error);
}

static struct rfs_local_file *open_new_weights(uint64_t size)
{
    int writer = open("new", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    ck_assert(ftruncate(writer, (off_t)size) == 0 && close(writer) == 0);
    ck_assert_int_eq(rename("new", "weights"), 0);
    return rfs_local_file_share(open_weights());
}

/* The file has fewer extents than the arena holds, and then more. */
START_TEST(the_arena_forgets_the_extents_of_one_version_only)
{
    struct rfs_local_file *forgotten = open_new_weights((_i ? 8 : 1) * RFS_EXTENT_SIZE + 1);
    struct rfs_local_file *other = open_new_weights(1);
    struct rfs_arena_slot *slots[3];
    struct rfs_memory memory;
    struct rfs_arena arena;
    struct rfs_error error;

    ck_assert_int_eq(rfs_memory_create(&memory, 8 * RFS_EXTENT_SIZE, &error), 0);
    rfs_arena_init(&arena, &memory, require_filled);
    slots[0] = rfs_arena_fill(&arena, &forgotten->version, 0, RFS_NEED_DEMAND, false);
    slots[1] = rfs_arena_fill(&arena, &forgotten->version, 1, RFS_NEED_DEMAND, false);
    slots[2] = rfs_arena_fill(&arena, &other->version, 0, RFS_NEED_DEMAND, false);
    TURN_UNTIL(arena.usage.fills == 0);
    rfs_arena_forget(&arena, &forgotten->version);
    ck_assert(!slots[0]->findable && !slots[1]->findable && slots[2]->findable);

    rfs_table_clear(&arena.slots, NULL);
    for (size_t i = 0; i < RFS_COUNT_OF(slots); i++)
        free(slots[i]);
    rfs_memory_destroy(&memory);
    rfs_version_put(&forgotten->version);
    rfs_version_put(&other->version);
}

RFS_TESTS(server_local_file)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_slow_open_gets_no_digest_of_bytes_that_were_written_after_it);
    tcase_add_loop_test(tests, the_arena_forgets_the_extents_of_one_version_only, 0, 2);
    tcase_add_loop_test(tests, a_file_with_a_hidden_name_of_nfs_or_libfuse_counts_as_deleted, 0,
                        RFS_COUNT_OF(new_names));
}
