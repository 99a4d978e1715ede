/* What crashes, bad disks and other programs leave behind gives right bytes or a miss. */
#include "common/text.h"
#include "fs/cache/disk/files.h"
#include "tests/unit/fs/cache/cache_fixture.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct sample first = { .version = 1, .content = 1, .size = 5 * RFS_MIB + 3 };
static const struct sample second = { .version = 2, .content = 2, .size = 5 * RFS_MIB + 3 };

static const char *path_of(const char *pattern)
{
    const glob_t *files = cache_files(pattern);

    ck_assert_uint_gt(files->gl_pathc, 0);
    return files->gl_pathv[0];
}

static void swap_two(const char *pattern)
{
    char **paths = cache_files(pattern)->gl_pathv;

    ck_assert_int_eq(renameat2(AT_FDCWD, paths[0], AT_FDCWD, paths[1], RENAME_EXCHANGE), 0);
}

static void flip_data(void)
{
    cache_flip_byte(path_of("contents/*.data"), 3 * RFS_MIB);
}

static void flip_sums(void)
{
    cache_flip_byte(path_of("contents/*.sums"), RFS_EXTENT_RECORD_SIZE + 30);
}

static void shorten_data(void)
{
    ck_assert_int_eq(truncate(path_of("contents/*.data"), 3 * RFS_MIB + 5), 0);
}

static void shorten_sums(void)
{
    ck_assert_int_eq(truncate(path_of("contents/*.sums"), RFS_EXTENT_RECORD_SIZE + 30), 0);
}

static void remove_data(void)
{
    ck_assert_int_eq(unlink(path_of("contents/*.data")), 0);
}

static void remove_sums(void)
{
    ck_assert_int_eq(unlink(path_of("contents/*.sums")), 0);
}

static void swap_data(void)
{
    swap_two("contents/*.data");
}

static void swap_data_and_sums(void)
{
    swap_two("contents/*.data");
    swap_two("contents/*.sums");
}

static void copy_over_the_next(const char *path, size_t length)
{
    static char bytes[RFS_EXTENT_SIZE];
    int fd = open(path, O_RDWR);

    ck_assert_int_eq(read(fd, bytes, length), (ssize_t)length);
    ck_assert_int_eq(write(fd, bytes, length), (ssize_t)length);
    close(fd);
}

static void misplace_an_extent(void)
{
    copy_over_the_next(path_of("contents/*.data"), RFS_EXTENT_SIZE);
    copy_over_the_next(path_of("contents/*.sums"), RFS_EXTENT_RECORD_SIZE);
}

static void (*const damages[])(void) = { flip_data,    flip_sums,          shorten_data,
                                         shorten_sums, remove_data,        remove_sums,
                                         swap_data,    swap_data_and_sums, misplace_an_extent };

static void expect_a_miss_then_repair(void)
{
    ck_assert_uint_lt(sample_load(&first) + sample_load(&second), first.size + second.size);
    cache_restart();
    ck_assert_uint_eq(sample_cached(&first) + sample_cached(&second), first.size + second.size);
    cache_settle();
    ck_assert_uint_eq(cache_files("contents/*")->gl_pathc, 4);
}

START_TEST(damage_while_stopped_is_repaired)
{
    sample_load(&first);
    sample_load(&second);
    cache_stop();
    damages[_i]();
    cache_restart();
    expect_a_miss_then_repair();
}
END_TEST

START_TEST(damage_while_running_is_counted_and_repaired)
{
    sample_load(&first);
    sample_load(&second);
    cache_settle();
    damages[_i]();
    sample_cached(&first);
    sample_cached(&second);
    ck_assert_uint_gt(cache_stat("checksum_errors") + cache_stat("disk_errors"), 0);
    expect_a_miss_then_repair();
}
END_TEST

START_TEST(a_damaged_catalog_record_loses_one_entry)
{
    sample_load(&first);
    sample_load(&second);
    cache_stop();
    cache_flip_byte(path_of("catalog-1"), 9);
    cache_restart();
    cache_restart();
    ck_assert_uint_eq(sample_cached(&second), second.size);
    expect_a_miss_then_repair();
}
END_TEST

START_TEST(the_audit_corrects_the_index)
{
    sample_load(&first);
    sample_load(&second);
    cache_stop();
    remove_data();
    cache_restart();
    cache_settle();
    ck_assert_uint_eq(cache_stat("entries"), 1);
    ck_assert_uint_eq(cache_files("contents/*")->gl_pathc, 2);
    ck_assert_uint_lt(cache_stat("used"), 6 * RFS_MIB);
}
END_TEST

START_TEST(a_vanished_directory_gives_misses)
{
    sample_load(&first);
    cache_remove_directory();
    ck_assert_uint_eq(sample_load(&first), 0);
    ck_assert_uint_eq(sample_load(&second), 0);
    ck_assert_ptr_nonnull(rfs_cache_failure(cache));
    ck_assert_ptr_nonnull(strstr(rfs_cache_failure(cache)->message, cache_path));
}
END_TEST

static const char *plant(const char *name)
{
    static char path[PATH_MAX];

    rfs_text_format(path, sizeof(path), "%s/%s", cache_path, name);
    ck_assert(mknod(path, S_IFREG | 0600, 0) == 0);
    return path;
}

START_TEST(other_files_are_left_alone)
{
    static const char *const names[] = { "0123456789abcdef.data", "rdmafs-cache/catalog-notes",
                                         "rdmafs-cache/contents/0123456789abcdef.data.old" };
    const char *path = plant(names[_i]);

    sample_load(&first);
    cache_start(0);
    cache_settle();
    ck_assert_uint_eq(cache_stat("entries"), 0);
    ck_assert_int_eq(access(path, F_OK), 0);
}
END_TEST

static void expect_refusal(int code, const char *words)
{
    struct rfs_cache *other;
    const struct rfs_error *obstacle = cache_attempt(&other, RFS_GIB);

    ck_assert(obstacle && obstacle->code == code);
    ck_assert_msg(strstr(obstacle->message, words), "%s", obstacle->message);
    rfs_cache_destroy(other);
}

START_TEST(a_second_user_is_refused_until_the_first_has_ended)
{
    struct rfs_cache *next;

    sample_load(&first);
    expect_refusal(EBUSY, "in use by another mount");
    ck_assert_ptr_nonnull(cache_attempt(&next, RFS_GIB));
    cache_stop();
    cache = next;
    while (rfs_cache_obstacle(cache))
        rfs_loop_turn(cache_loop);
    ck_assert_uint_eq(sample_cached(&first), first.size);
}
END_TEST

START_TEST(a_newer_format_is_refused_and_kept)
{
    sample_load(&first);
    cache_stop();
    plant("rdmafs-cache/catalog-2");
    expect_refusal(EPROTO, "format 2");
    ck_assert_uint_eq(cache_files("contents/*")->gl_pathc, 2);
}
END_TEST

START_TEST(an_unreadable_catalog_costs_no_entry)
{
    sample_load(&first);
    cache_stop();
    /* A FIFO opens as the catalog does, and fails every pread. */
    ck_assert_int_eq(chdir(path_of(".")), 0);
    ck_assert_int_eq(rename("catalog-1", "aside"), 0);
    ck_assert_int_eq(mkfifo("catalog-1", 0600), 0);
    expect_refusal(ESPIPE, "cannot read the catalog");
    ck_assert_int_eq(rename("aside", "catalog-1"), 0);
    cache_restart();
    ck_assert_uint_eq(sample_cached(&first), first.size);
}
END_TEST

START_TEST(a_folder_that_others_may_write_is_refused)
{
    cache_stop();
    ck_assert_int_eq(chmod(path_of("."), 0777), 0);
    expect_refusal(EACCES, "another user");
}
END_TEST

RFS_TESTS(cache_damage)
{
    tcase_add_checked_fixture(tests, cache_set_up, cache_tear_down);
    tcase_add_loop_test(tests, damage_while_stopped_is_repaired, 0, RFS_COUNT_OF(damages));
    tcase_add_loop_test(tests, damage_while_running_is_counted_and_repaired, 0,
                        RFS_COUNT_OF(damages));
    tcase_add_test(tests, a_damaged_catalog_record_loses_one_entry);
    tcase_add_test(tests, the_audit_corrects_the_index);
    tcase_add_test(tests, a_vanished_directory_gives_misses);
    tcase_add_loop_test(tests, other_files_are_left_alone, 0, 3);
    tcase_add_test(tests, a_second_user_is_refused_until_the_first_has_ended);
    tcase_add_test(tests, a_newer_format_is_refused_and_kept);
    tcase_add_test(tests, an_unreadable_catalog_costs_no_entry);
    tcase_add_test(tests, a_folder_that_others_may_write_is_refused);
}
