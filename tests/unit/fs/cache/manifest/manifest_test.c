#include "common/text.h"
#include "tests/unit/fs/cache/cache_fixture.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FILES = 40 };

static const struct sample samples[] = {
    { .version = 1, .content = 1, .size = 5000 },
    { .version = 2, .content = 2, .size = 6000 },
    { .version = 3, .content = 3, .size = 7000 },
};

static bool committed;

static void commit_done(struct rfs_cache_wait *wait)
{
    (void)wait;
    committed = true;
}

static int commit(void)
{
    struct rfs_cache_wait wait = { .done = commit_done };
    struct rfs_error error;

    committed = false;
    ck_assert(rfs_cache_commit(cache, &wait));
    cache_wait_for(&committed);
    return rfs_cache_check_commit(cache, &error);
}

/* Each file is named PATH/VERSION. */
static int warm(const char *path, const struct sample *files, size_t count, bool pin)
{
    struct rfs_cache_model model = { .path = path, .target = path };
    struct rfs_cache_name names[MAX_FILES] = { 0 };
    char paths[MAX_FILES][64];
    struct rfs_error error;

    rfs_list_init(&model.names);
    for (size_t i = 0; i < count; i++) {
        rfs_text_format(paths[i], sizeof(paths[i]), "%s/%" PRIu64, path, files[i].version);
        names[i] = (struct rfs_cache_name){ .path = paths[i], .entry = sample_open(&files[i]) };
        ck_assert(rfs_cache_hold(names[i].entry));
        sample_load(&files[i]);
        rfs_list_append(&model.names, &names[i].in_model);
    }
    ck_assert_int_eq(rfs_cache_record(cache, &model, pin, &error), 0);
    for (size_t i = 0; i < count; i++)
        rfs_cache_close(names[i].entry);
    return commit();
}

static size_t count_models(void)
{
    uint64_t position = 0;
    json_t *page = rfs_cache_list(cache, CHOOSE("/"), &position, 100);
    size_t count = json_array_size(json_object_get(page, "models"));

    json_decref(page);
    return count;
}

/* Evicts all else. */
static uint64_t count_pinned(void)
{
    return rfs_cache_evict(cache, CHOOSE("/")).kept;
}

static const char *path_of(const char *name)
{
    static char paths[2][PATH_MAX];
    static unsigned turn;
    char *path = paths[turn++ % 2];

    rfs_text_format(path, PATH_MAX, "%s/rdmafs-cache/%s", cache_path, name);
    return path;
}

START_TEST(a_shared_entry_is_pinned_while_any_model_pins_it)
{
    warm("/a", samples, 2, true);
    warm("/b", samples + 1, 2, true);
    cache_restart();
    ck_assert_uint_eq(rfs_cache_unpin(cache, CHOOSE("/a")).still_pinned, 1);
    cache_restart();
    ck_assert_uint_eq(count_pinned(), 2);
    ck_assert_uint_eq(sample_cached(&samples[1]), samples[1].size);
    ck_assert_uint_eq(rfs_cache_unpin(cache, CHOOSE("/b")).entries, 2);
    ck_assert_uint_eq(count_pinned(), 0);
    ck_assert_uint_eq(count_models(), 0);
}
END_TEST

START_TEST(pins_follow_a_merge_of_more_files_than_an_entry_has_identities)
{
    struct sample twins[20];

    for (size_t i = 0; i < RFS_COUNT_OF(twins); i++)
        twins[i] = (struct sample){ .version = i + 1, .content = 1, .size = 100 };
    warm("/a", twins, RFS_COUNT_OF(twins), true);
    cache_settle();
    cache_restart();
    ck_assert_uint_eq(count_pinned(), 1);
    ck_assert_uint_eq(rfs_cache_unpin(cache, CHOOSE("/a")).files, RFS_COUNT_OF(twins));
    ck_assert_uint_eq(count_pinned(), 0);
}
END_TEST

/* Whichever of the two files is the older after a crash, the manifests decide. */
START_TEST(the_manifests_overrule_the_catalog)
{
    bool old_manifests = _i;

    warm("/a", samples, 1, true);
    cache_stop();
    ck_assert_int_eq(link(path_of("manifests-1"), path_of("old")), 0);
    cache_restart();
    warm("/a", samples + 1, 2, true);
    cache_stop();
    ck_assert_int_eq(old_manifests ? rename(path_of("old"), path_of("manifests-1"))
                                   : truncate(path_of("catalog-1"), 0),
                     0);
    cache_restart();
    for (size_t i = 0; i < RFS_COUNT_OF(samples); i++)
        sample_load(&samples[i]);
    cache_settle();
    ck_assert_uint_eq(count_pinned(), old_manifests ? 1 : 2);
    ck_assert_uint_eq(sample_cached(&samples[0]), old_manifests ? samples[0].size : 0);
}
END_TEST

START_TEST(entries_keep_their_pins_when_the_manifests_are_lost)
{
    warm("/a", samples, 2, true);
    cache_stop();
    if (_i == 0)
        cache_flip_byte(path_of("manifests-1"), 20);
    else
        ck_assert_int_eq(
            _i == 1 ? truncate(path_of("manifests-1"), 3) : unlink(path_of("manifests-1")), 0);
    cache_restart();
    warm("/b", samples + 2, 1, false);
    cache_restart();
    ck_assert_uint_eq(count_pinned(), 2);
    ck_assert_uint_eq(count_models(), 0);
    ck_assert_uint_eq(rfs_cache_unpin(cache, CHOOSE("/models")).entries, 2);
}
END_TEST

START_TEST(records_of_other_kinds_are_skipped)
{
    uint8_t data[1024] = { 3, 0, 200, 7, 7 };
    int fd;
    size_t size;

    warm("/a", samples, 2, true);
    cache_stop();
    fd = open(path_of("manifests-1"), O_RDWR);
    size = 5 + (size_t)read(fd, data + 5, sizeof(data) - 5) - sizeof(struct rfs_hash);
    ck_assert_int_gt(pwrite(fd, data, size, 0), 0);
    ck_assert_int_gt(pwrite(fd, rfs_hash_of(data, size).bytes, 16, (off_t)size), 0);
    close(fd);
    cache_restart();
    ck_assert_uint_eq(rfs_cache_unpin(cache, CHOOSE("/a")).files, 2);
}
END_TEST

START_TEST(a_write_that_fails_is_reported_and_leaves_the_old_manifests)
{
    warm("/a", samples, 1, true);
    ck_assert_int_eq(mkdir(path_of("manifests-1.new"), 0700), 0);
    ck_assert_int_lt(warm("/b", samples + 1, 2, true), 0);
    cache_restart();
    ck_assert_uint_eq(count_pinned(), 1);
    ck_assert_uint_eq(count_models(), 1);
}
END_TEST

START_TEST(manifests_count_towards_the_size)
{
    char path[32];
    uint64_t before;

    warm("/a", samples, 3, false);
    cache_settle();
    before = cache_stat("used");
    for (int i = 0; i < 50; i++) {
        rfs_text_format(path, sizeof(path), "/model-%d", i);
        warm(path, samples, 3, false);
    }
    ck_assert_uint_gt(cache_stat("used"), before + 4096);
    cache_restart();
    ck_assert_uint_ge(cache_stat("used"), cache_disk_usage());
    count_pinned();
    commit();
    ck_assert_uint_lt(cache_stat("used"), before);
}
END_TEST

START_TEST(names_of_several_records_outlast_a_restart)
{
    static uint8_t saved[100000];
    struct rfs_cache_model model = {
        .path = "/a", .target = "/a", .saved_names = saved, .saved_size = sizeof(saved)
    };
    struct rfs_cache_name empty_file = { .path = "/a/empty" };
    struct rfs_cache_names names = { 0 };
    struct rfs_error error;

    for (size_t i = 0; i < sizeof(saved); i++)
        saved[i] = (uint8_t)(i % 251);
    rfs_list_init(&model.names);
    rfs_list_append(&model.names, &empty_file.in_model);
    ck_assert_int_eq(rfs_cache_record(cache, &model, true, &error), 0);
    cache_restart();
    ck_assert(rfs_cache_next_names(cache, &names) && names.pinned);
    ck_assert_uint_eq(names.size, sizeof(saved));
    ck_assert_mem_eq(names.data, saved, sizeof(saved));
    ck_assert(!rfs_cache_next_names(cache, &names));
}
END_TEST

RFS_TESTS(cache_manifest)
{
    tcase_add_checked_fixture(tests, cache_set_up, cache_tear_down);
    tcase_add_test(tests, a_shared_entry_is_pinned_while_any_model_pins_it);
    tcase_add_test(tests, pins_follow_a_merge_of_more_files_than_an_entry_has_identities);
    tcase_add_loop_test(tests, the_manifests_overrule_the_catalog, 0, 2);
    tcase_add_loop_test(tests, entries_keep_their_pins_when_the_manifests_are_lost, 0, 3);
    tcase_add_test(tests, names_of_several_records_outlast_a_restart);
    tcase_add_test(tests, records_of_other_kinds_are_skipped);
    tcase_add_test(tests, a_write_that_fails_is_reported_and_leaves_the_old_manifests);
    tcase_add_test(tests, manifests_count_towards_the_size);
}
