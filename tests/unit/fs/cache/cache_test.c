/* Storing, finding again, merging, and opening files for passthrough. */
#include "fs/cache/index/map.h"
#include "fs/cache/private.h"
#include "tests/unit/fs/cache/cache_fixture.h"

#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct sample model = { .version = 1, .content = 1, .size = 5 * RFS_MIB + 3 };
static const uint64_t sizes[] = {
    1, 4095, 4097, RFS_BLOCK_SIZE, RFS_EXTENT_SIZE, RFS_EXTENT_SIZE + 1, 7 * RFS_MIB - 1
};
static bool answered;

START_TEST(every_size_comes_back_after_a_restart)
{
    struct sample sample = { .size = sizes[_i] };
    struct stat status;

    ck_assert_uint_eq(sample_load(&sample), 0);
    ck_assert_uint_eq(sample_cached(&sample), sample.size);
    ck_assert_int_eq(stat(cache_files("contents/*.data")->gl_pathv[0], &status), 0);
    ck_assert_int_eq(status.st_size, (off_t)sample.size);
    cache_restart();
    ck_assert_uint_eq(sample_cached(&sample), sample.size);
    ck_assert_uint_eq(cache_stat("checksum_errors"), 0);
}
END_TEST

START_TEST(scattered_blocks_add_up)
{
    struct rfs_cache_entry *entry = sample_open(&model);

    ck_assert_uint_eq(sample_write(&model, entry, 1, 0x80000f01), 0x80000f01);
    ck_assert_uint_eq(sample_write(&model, entry, 1, 0x00000103), 0x00000002);
    ck_assert_uint_eq(sample_write(&model, entry, 1, 0x00000003), 0);
    ck_assert_uint_eq(sample_read(&model, entry, 1, 0xfffffdff), 0x80000d03);
    ck_assert_uint_eq(sample_read(&model, entry, 0, UINT32_MAX), 0);
    ck_assert_uint_eq(rfs_cache_missing(entry, 1), ~0x80000f03U);
    ck_assert_uint_eq(rfs_cache_stored(entry), 7 * RFS_BLOCK_SIZE);
    rfs_cache_close(entry);
}
END_TEST

START_TEST(a_changed_file_misses)
{
    struct sample changed = { .version = 2, .content = 2, .size = model.size };
    struct sample same_identity = {
        .version = 1, .content = 2, .size = model.size, .with_digest = true
    };
    struct sample other_size = { .version = 1, .content = 1, .size = model.size - 1 };

    sample_load(&model);
    cache_settle();
    ck_assert_uint_eq(sample_cached(&changed), 0);
    ck_assert_uint_eq(sample_cached(_i ? &same_identity : &other_size), 0);
}
END_TEST

START_TEST(a_complete_entry_is_found_by_its_digest)
{
    struct sample copy = { .version = 2, .content = 1, .size = model.size, .with_digest = true };

    sample_load(&model);
    cache_restart();
    ck_assert_uint_eq(sample_cached(&copy), model.size);
    cache_restart();
    copy.with_digest = false;
    ck_assert_uint_eq(sample_cached(&copy), model.size);
}
END_TEST

START_TEST(equal_contents_are_stored_once)
{
    struct sample copy = model;

    for (copy.version = 1; copy.version <= 12; copy.version++)
        sample_load(&copy);
    cache_restart();
    ck_assert_uint_eq(cache_files("contents/*.data")->gl_pathc, 1);
    ck_assert_uint_eq(cache_stat("entries"), 1);
    for (copy.version = 5; copy.version <= 12; copy.version++)
        ck_assert_uint_eq(sample_cached(&copy), model.size);
}
END_TEST

START_TEST(a_late_digest_brings_the_stored_twin)
{
    struct sample copy = { .version = 2, .content = 1, .size = model.size };
    struct rfs_hash digest = sample_digest(&model);
    struct rfs_cache_entry *entry = sample_open(&copy);

    sample_load(&model);
    sample_write(&copy, entry, 0, 1);
    ck_assert(rfs_cache_hold(entry));
    rfs_cache_set_digest(entry, &digest);
    ck_assert_uint_eq(sample_read(&copy, entry, 1, UINT32_MAX), UINT32_MAX);
    ck_assert_uint_eq(rfs_cache_evict(cache, CHOOSE("")).kept, 1);
    rfs_cache_close(entry);
    cache_settle();
    ck_assert_uint_eq(cache_files("contents/*.data")->gl_pathc, 1);
}
END_TEST

START_TEST(a_late_digest_shares_no_earlier_blocks)
{
    struct sample stale = { .version = 1, .content = 2, .size = model.size };
    struct sample rewritten = {
        .version = 1, .content = 1, .size = model.size, .with_digest = true
    };
    struct sample copy = { .version = 2, .content = 1, .size = model.size, .with_digest = true };
    struct rfs_cache_entry *entry = sample_open(&stale);

    sample_write(&stale, entry, 0, UINT32_MAX);
    rfs_cache_close(entry);
    cache_restart();
    rfs_cache_close(sample_open(&rewritten));
    ck_assert_uint_eq(sample_load(&copy), 0);
    ck_assert_uint_eq(sample_cached(&rewritten), model.size);
}
END_TEST

START_TEST(a_partial_entry_stays_with_its_version_until_complete)
{
    struct sample known = { .version = 1, .content = 1, .size = model.size, .with_digest = true };
    struct sample copy = { .version = 2, .content = 1, .size = model.size, .with_digest = true };
    struct rfs_cache_entry *entry = sample_open(&model);

    sample_write(&model, entry, 0, UINT32_MAX);
    rfs_cache_close(entry);
    cache_restart();
    ck_assert_uint_eq(sample_load(&known), RFS_EXTENT_SIZE);
    cache_settle();
    ck_assert_uint_eq(sample_cached(&copy), model.size);
}
END_TEST

START_TEST(a_refill_without_a_digest_is_not_shared)
{
    struct sample rewritten = { .version = 1, .content = 2, .size = model.size };
    struct sample copy = { .version = 2, .content = 1, .size = model.size, .with_digest = true };
    struct rfs_cache_entry *entry;

    sample_load(&model);
    cache_settle();
    ck_assert_uint_eq(sample_cached(&copy), model.size);
    rfs_cache_evict(cache, CHOOSE(""));
    entry = sample_open(&rewritten);
    ck_assert_uint_eq(sample_write(&rewritten, entry, 0, 1), 1);
    rfs_cache_close(entry);
    ck_assert_uint_eq(sample_cached(&copy), 0);
}
END_TEST

START_TEST(two_versions_in_one_extent_drop_the_entry)
{
    struct sample impostor = { .version = 1, .content = 2, .size = model.size };
    struct rfs_cache_entry *entry = sample_open(&model);

    sample_write(&model, entry, 0, 1);
    ck_assert_uint_eq(sample_write(&impostor, entry, 0, 2), 0);
    rfs_cache_close(entry);
    ck_assert_uint_eq(sample_cached(&model), 0);
}
END_TEST

START_TEST(blocks_that_do_not_give_the_digest_are_dropped)
{
    struct sample known = { .version = 1, .content = 1, .size = model.size, .with_digest = true };
    struct sample impostor = { .version = 1, .content = 2, .size = model.size };
    struct rfs_cache_entry *entry = sample_open(&known);

    for (uint64_t extent = 0; extent < rfs_extent_count(model.size); extent++)
        sample_write(extent ? &known : &impostor, entry, extent, UINT32_MAX);
    rfs_cache_close(entry);
    cache_settle();
    ck_assert_uint_eq(sample_cached(&known), 0);
}
END_TEST

START_TEST(huge_sizes_cost_little)
{
    struct rfs_cache_key key = { .identity.bytes = { 1 }, .size = UINT64_MAX };
    struct sample huge = { .size = 4096 * RFS_GIB };
    uint64_t last = rfs_extent_count(huge.size) - 1;

    ck_assert_ptr_null(rfs_cache_open(cache, &key));
    /* More of them than there is memory for maps. */
    for (int round = 0; round < 2; round++) {
        for (huge.version = 0; huge.version < 4; huge.version++) {
            struct rfs_cache_entry *entry = sample_open(&huge);

            ck_assert_uint_eq((round ? sample_read : sample_write)(&huge, entry, last, 1), 1);
            rfs_cache_close(entry);
        }
    }
    ck_assert_uint_lt(cache_disk_usage(), RFS_MIB);
}
END_TEST

static void passed(struct rfs_cache_backing *backing_fd)
{
    backing_fd->fd = dup(backing_fd->fd);
    answered = true;
}

static int open_backing(struct rfs_cache_entry *entry)
{
    struct rfs_cache_backing backing_fd = { .done = passed };

    answered = false;
    if (!rfs_cache_open_backing(entry, &backing_fd))
        return -1;
    cache_wait_for(&answered);
    return backing_fd.fd;
}

static struct rfs_cache_entry *open_verified(void)
{
    struct rfs_cache_entry *entry = sample_open(&model);

    rfs_cache_verify_when_idle(entry);
    sample_load(&model);
    ck_assert_int_eq(open_backing(entry), -1);
    while (!rfs_cache_verified(entry))
        rfs_loop_turn(cache_loop);
    return entry;
}

START_TEST(a_verified_file_is_passed_through_and_kept)
{
    struct rfs_cache_entry *entry = open_verified();
    int fd = open_backing(entry);

    ck_assert_int_eq(lseek(fd, 0, SEEK_END), (off_t)model.size);
    ck_assert_uint_eq(rfs_cache_evict(cache, CHOOSE("")).entries, 0);
    close(fd);
    rfs_cache_close(entry);
    ck_assert_uint_eq(rfs_cache_evict(cache, CHOOSE("")).entries, 1);
}
END_TEST

START_TEST(a_file_changed_since_verifying_is_not_passed_through)
{
    struct rfs_cache_entry *entry = open_verified();

    cache_flip_byte(cache_files("contents/*.data")->gl_pathv[0], RFS_MIB);
    ck_assert_int_eq(open_backing(entry), -1);
    while (cache_stat("checksum_errors") == 0)
        rfs_loop_turn(cache_loop);
    ck_assert(!rfs_cache_verified(entry));
    rfs_cache_close(entry);
}
END_TEST

static void checked(struct rfs_cache_check *check)
{
    (void)check;
    answered = true;
}

START_TEST(verifying_finds_damage)
{
    struct rfs_cache_check check = { .done = checked };
    struct sample sound = { .version = 2, .content = 2, .size = 100 };

    sample_load(&model);
    cache_flip_byte(cache_files("contents/*.data")->gl_pathv[0], RFS_MIB);
    sample_load(&sound);
    cache_restart();
    ck_assert(!rfs_cache_verify(cache, CHOOSE("/elsewhere"), &check));
    answered = false;
    ck_assert(rfs_cache_verify(cache, CHOOSE("/models"), &check));
    cache_wait_for(&answered);
    ck_assert_uint_eq(check.entries, 2);
    ck_assert_uint_eq(check.damaged_entries, 1);
    ck_assert_uint_eq(check.good_bytes, model.size - RFS_BLOCK_SIZE + sound.size);
}
END_TEST

START_TEST(a_file_that_was_passed_through_is_never_cut)
{
    struct sample other = { .version = 2, .content = 2, .size = 4 * RFS_MIB };
    off_t last_word = (off_t)(model.size - sizeof(uint64_t));
    struct rfs_cache_entry *entry;
    uint64_t before;
    uint64_t after;
    int fd;

    cache_start(8 * RFS_MIB);
    entry = open_verified();
    fd = open_backing(entry);
    ck_assert_int_eq(pread(fd, &before, sizeof(before), last_word), sizeof(before));
    rfs_cache_close(entry);
    if (_i)
        cache_restart();
    sample_load(&other);
    cache_settle();
    ck_assert_uint_eq(sample_cached(&other), other.size);
    ck_assert_int_eq(pread(fd, &after, sizeof(after), last_word), sizeof(after));
    ck_assert_uint_eq(after, before);
    close(fd);
}
END_TEST

START_TEST(the_catalog_records_passthrough_before_the_caller_has_the_file)
{
    enum { FLAGS_OFFSET = 192, FLAG_PASSED = 4 };
    struct rfs_cache_entry *entry = open_verified();
    int catalog = open(cache_files("catalog-1")->gl_pathv[0], O_RDONLY);
    uint8_t flags;

    ck_assert_int_eq(close(open_backing(entry)), 0);
    ck_assert_int_eq(pread(catalog, &flags, 1, FLAGS_OFFSET), 1);
    ck_assert(flags & FLAG_PASSED);
    close(catalog);
    rfs_cache_close(entry);
}
END_TEST

static sem_t gate;
static struct rfs_work blockers[2 * RFS_CACHE_MAX_TRANSFERS];

static void wait_at_gate(struct rfs_work *work)
{
    (void)work;
    sem_wait(&gate);
    sem_post(&gate);
}

static void passed_gate(struct rfs_work *work)
{
    (void)work;
}

/* Occupies all of the workqueue's threads, as a hung disk does, until `gate` is posted. */
static void block(struct rfs_workqueue *workqueue)
{
    ck_assert_int_eq(sem_init(&gate, 0, 0), 0);
    for (size_t i = 0; i < RFS_COUNT_OF(blockers); i++) {
        blockers[i] = (struct rfs_work){ .run = wait_at_gate, .done = passed_gate };
        rfs_workqueue_submit(workqueue, &blockers[i]);
    }
}

static void await_stall(bool stalled)
{
    while (rfs_cache_is_stalled(cache) != stalled)
        rfs_loop_turn(cache_loop);
}

static void never_done(struct rfs_cache_request *request)
{
    (void)request;
    ck_abort_msg("a cancelled read was answered");
}

START_TEST(reads_that_were_taken_back_from_a_hung_disk_touch_no_buffer)
{
    static const uint8_t zeros[RFS_BLOCK_SIZE];
    static _Alignas(RFS_DISK_BLOCK) uint8_t buffer[RFS_EXTENT_SIZE];
    /* The last of them waits in the queue. */
    struct rfs_cache_request requests[RFS_CACHE_MAX_TRANSFERS + 1];
    struct rfs_cache_entry *entry = open_verified();

    block(cache->disk.read_threads);
    for (size_t i = 0; i < RFS_COUNT_OF(requests); i++) {
        requests[i] =
            (struct rfs_cache_request){ .blocks = 1, .buffer = buffer, .done = never_done };
        ck_assert(rfs_cache_read(entry, &requests[i]));
    }
    await_stall(true);
    ck_assert(rfs_cache_reads_are_stalled(entry));
    for (size_t i = 0; i < RFS_COUNT_OF(requests); i++)
        ck_assert(rfs_cache_cancel_read(&requests[i]));
    sem_post(&gate);
    await_stall(false);
    while (cache->reader.queue.count)
        rfs_loop_turn(cache_loop);
    ck_assert_mem_eq(buffer, zeros, sizeof(zeros));
    ck_assert_uint_eq(sample_cached(&model), model.size);
    rfs_cache_close(entry);
}
END_TEST

/* A killed worker's descriptors are closed at once, but its ring lasts until its writes end. */
START_TEST(the_ring_keeps_the_lock_when_the_directory_is_closed)
{
    json_t *stats = rfs_ring_stats(cache->writer.ring);
    bool has_uring = json_is_null(json_object_get(stats, "reason"));
    int unlocked = openat(cache->disk.directory.top, ".", O_RDONLY | O_DIRECTORY);

    ck_assert_int_ge(dup2(unlocked, cache->disk.directory.top), 0);
    ck_assert_int_eq(flock(unlocked, LOCK_EX | LOCK_NB), has_uring ? -1 : 0);
    cache_stop();
    ck_assert_int_eq(flock(unlocked, LOCK_EX), 0);
    close(unlocked);
    json_decref(stats);
}
END_TEST

START_TEST(passthrough_does_not_wait_for_a_hung_disk)
{
    struct rfs_cache_entry *entry = open_verified();

    block(_i ? cache->disk.read_threads : cache->disk.meta_thread);
    ck_assert_int_eq(open_backing(entry), -1);
    sem_post(&gate);
    cache_settle();
    await_stall(false);
    ck_assert_int_eq(close(open_backing(entry)), 0);
    rfs_cache_close(entry);
}
END_TEST

START_TEST(a_file_about_to_be_cut_is_not_verified)
{
    struct rfs_cache_check check = { .done = checked };
    struct rfs_cache_entry *entry = sample_open(&model);

    sample_load(&model);
    cache_settle();
    block(cache->disk.meta_thread);
    ck_assert(rfs_content_load_map(rfs_content_find(&entry->cache->index, &entry->key), 1));
    answered = false;
    ck_assert(rfs_cache_verify_entry(entry, &check));
    cache_wait_for(&answered);
    ck_assert(!rfs_cache_verified(entry));
    sem_post(&gate);
    rfs_cache_close(entry);
}
END_TEST

START_TEST(nothing_is_passed_through_from_a_stalled_disk)
{
    struct rfs_cache_check check = { .done = checked };
    struct rfs_cache_backing backing_fd = { .done = passed };
    struct rfs_cache_entry *entry = open_verified();

    block(cache->disk.read_threads);
    answered = false;
    ck_assert(rfs_cache_verify_entry(entry, &check));
    await_stall(true);
    ck_assert(!rfs_cache_open_backing(entry, &backing_fd));
    sem_post(&gate);
    cache_wait_for(&answered);
    rfs_cache_close(entry);
}
END_TEST

static size_t count_listed(const char *under)
{
    uint64_t position = 0;
    size_t count = 0;

    do {
        json_t *page = rfs_cache_list(cache, CHOOSE(under), &position, 5);

        ck_assert_uint_le(json_array_size(json_object_get(page, "entries")), 5);
        count += json_array_size(json_object_get(page, "entries"));
        json_decref(page);
    } while (position);
    return count;
}

START_TEST(paths_choose_whole_names)
{
    for (uint64_t i = 0; i < 12; i++)
        sample_load(&(struct sample){ .version = i, .content = i, .size = 10 });
    ck_assert_uint_eq(count_listed(""), 12);
    ck_assert_uint_eq(count_listed("models/"), 12);
    ck_assert_uint_eq(count_listed("/model"), 0);
    ck_assert_uint_eq(rfs_cache_evict(cache, CHOOSE("/models/1")).entries, 1);
    ck_assert_uint_eq(count_listed("/"), 11);
}
END_TEST

RFS_TESTS(cache)
{
    tcase_add_checked_fixture(tests, cache_set_up, cache_tear_down);
    tcase_add_loop_test(tests, every_size_comes_back_after_a_restart, 0, RFS_COUNT_OF(sizes));
    tcase_add_test(tests, scattered_blocks_add_up);
    tcase_add_loop_test(tests, a_changed_file_misses, 0, 2);
    tcase_add_test(tests, a_complete_entry_is_found_by_its_digest);
    tcase_add_test(tests, equal_contents_are_stored_once);
    tcase_add_test(tests, a_late_digest_brings_the_stored_twin);
    tcase_add_test(tests, two_versions_in_one_extent_drop_the_entry);
    tcase_add_test(tests, blocks_that_do_not_give_the_digest_are_dropped);
    tcase_add_test(tests, huge_sizes_cost_little);
    tcase_add_test(tests, a_verified_file_is_passed_through_and_kept);
    tcase_add_test(tests, a_file_changed_since_verifying_is_not_passed_through);
    tcase_add_test(tests, verifying_finds_damage);
    tcase_add_loop_test(tests, a_file_that_was_passed_through_is_never_cut, 0, 2);
    tcase_add_test(tests, the_catalog_records_passthrough_before_the_caller_has_the_file);
    tcase_add_loop_test(tests, passthrough_does_not_wait_for_a_hung_disk, 0, 2);
    tcase_add_test(tests, a_late_digest_shares_no_earlier_blocks);
    tcase_add_test(tests, a_partial_entry_stays_with_its_version_until_complete);
    tcase_add_test(tests, a_refill_without_a_digest_is_not_shared);
    tcase_add_test(tests, a_file_about_to_be_cut_is_not_verified);
    tcase_add_test(tests, nothing_is_passed_through_from_a_stalled_disk);
    tcase_add_test(tests, reads_that_were_taken_back_from_a_hung_disk_touch_no_buffer);
    tcase_add_test(tests, the_ring_keeps_the_lock_when_the_directory_is_closed);
    tcase_add_test(tests, paths_choose_whole_names);
}
