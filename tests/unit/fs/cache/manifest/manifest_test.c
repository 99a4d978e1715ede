#include "common/text.h"
#include "tests/unit/fs/cache/cache_fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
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

/* Pins a model of `mib` MiB at each path, all or none. They are not written to the disk. */
static int pin_large(const char *first, const char *second, size_t mib)
{
    uint8_t *saved = calloc(mib, RFS_MIB);
    struct rfs_cache_model models[2];
    struct rfs_cache_name files[2];
    struct rfs_error error;
    int result;

    for (size_t i = 0; i < 2; i++) {
        const char *path = i ? second : first;

        models[i] = (struct rfs_cache_model){
            .path = path, .target = path, .saved_names = saved, .saved_size = mib * RFS_MIB
        };
        files[i] = (struct rfs_cache_name){ .path = path };
        rfs_list_init(&models[i].names);
        rfs_list_append(&models[i].names, &files[i].in_model);
    }
    models[0].next = second ? &models[1] : NULL;
    result = rfs_cache_record(cache, models, true, &error);
    free(saved);
    return result;
}

START_TEST(a_model_that_is_pinned_again_counts_once)
{
    ck_assert_int_eq(pin_large("/a", NULL, 65), 0);
    ck_assert_int_eq(pin_large("/a", NULL, 65), 0);
    ck_assert_uint_eq(rfs_cache_unpin(cache, CHOOSE("/")).files, 1);
}
END_TEST

START_TEST(models_that_do_not_fit_change_nothing)
{
    warm("/small", samples, 1, false);
    ck_assert_int_eq(_i ? pin_large("/a", "/b", 65) : pin_large("/a", NULL, 129), -ENOSPC);
    ck_assert_uint_eq(rfs_cache_unpin(cache, CHOOSE("/")).files, 0);
    ck_assert_uint_eq(count_models(), 1);
}
END_TEST

START_TEST(a_model_stays_replaced_without_its_successor)
{
    warm("/a", samples, 1, true);
    warm("/a", samples + 1, 1, false);
    ck_assert_uint_eq(count_pinned(), 1);
    cache_restart();
    ck_assert_uint_eq(rfs_cache_unpin(cache, CHOOSE("/a")).files, 1);
    ck_assert_uint_eq(count_models(), 0);
}
END_TEST

START_TEST(manifests_that_are_no_plausible_file_count_as_damaged)
{
    warm("/a", samples, 2, true);
    cache_stop();
    if (_i == 0) {
        ck_assert_int_eq(truncate(path_of("manifests-1"), 1024 * RFS_GIB), 0);
    } else {
        ck_assert_int_eq(unlink(path_of("manifests-1")), 0);
        ck_assert_int_eq(mkfifo(path_of("manifests-1"), 0600), 0);
    }
    cache_restart();
    ck_assert_uint_eq(count_pinned(), 2);
}
END_TEST

/* One row of the listing of `path`. Returns whether it is a model. */
static bool list_row(const char *path, uint64_t *position, json_t *seen)
{
    json_t *page = rfs_cache_list(cache, CHOOSE(path), position, 1);
    json_t *entry = json_array_get(json_object_get(page, "entries"), 0);

    if (entry)
        json_object_set_new(seen, json_string_value(json_object_get(entry, "id")), json_true());
    json_decref(page);
    return !entry;
}

START_TEST(a_listing_has_each_row_once_whatever_comes_between_its_pages)
{
    json_t *seen = json_object();
    json_t *others = json_object();
    uint64_t position = 0;
    uint64_t other_position = 0;
    unsigned models = 0;
    unsigned rows = 0;

    warm("/a", samples, 3, true);
    warm("/b", samples, 1, true);
    do {
        models += list_row("/a", &position, seen);
        if (++rows % 3 == (unsigned)_i)
            list_row("/b", &other_position, others);
    } while (position);
    ck_assert_uint_eq(models, 1);
    ck_assert_uint_eq(rows, 4);
    ck_assert_uint_eq(json_object_size(seen), 3);
    json_decref(seen);
    json_decref(others);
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
    tcase_add_test(tests, a_model_that_is_pinned_again_counts_once);
    tcase_add_loop_test(tests, models_that_do_not_fit_change_nothing, 0, 2);
    tcase_add_test(tests, a_model_stays_replaced_without_its_successor);
    tcase_add_loop_test(tests, manifests_that_are_no_plausible_file_count_as_damaged, 0, 2);
    tcase_add_loop_test(tests, a_listing_has_each_row_once_whatever_comes_between_its_pages, 0, 4);
}
