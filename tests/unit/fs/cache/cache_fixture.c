#include "tests/unit/fs/cache/cache_fixture.h"

#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { UNTOUCHED = 0xa5, WALK_DESCRIPTORS = 8 };

struct rfs_loop *cache_loop;
struct rfs_cache *cache;
char cache_path[] = "/var/tmp/rdmafs-cache-test-XXXXXX";

static uint64_t *truth;
static uint8_t *buffer;
static uint64_t cache_limit;
static uint64_t usage;
static glob_t matches;
static bool finished;

void cache_set_up(void)
{
    memset(cache_path + sizeof(cache_path) - sizeof("XXXXXX"), 'X', strlen("XXXXXX"));
    ck_assert_ptr_nonnull(mkdtemp(cache_path));
    ck_assert_int_eq(rfs_loop_create(&cache_loop), 0);
    truth = aligned_alloc(RFS_BLOCK_SIZE, RFS_EXTENT_SIZE);
    buffer = aligned_alloc(RFS_BLOCK_SIZE, RFS_EXTENT_SIZE);
    ck_assert(truth && buffer);
    cache_start(RFS_GIB);
}

void cache_tear_down(void)
{
    if (cache)
        cache_stop();
    cache_remove_directory();
    rfs_loop_destroy(cache_loop);
    globfree(&matches);
    matches = (glob_t){ 0 };
    free(truth);
    free(buffer);
}

const struct rfs_error *cache_attempt(struct rfs_cache **out, uint64_t limit)
{
    const struct rfs_error *obstacle;
    struct rfs_error error;

    ck_assert_int_eq(rfs_cache_create(cache_loop, cache_path, out, &error), 0);
    rfs_cache_load(*out, limit, NULL);
    while ((obstacle = rfs_cache_obstacle(*out)) && obstacle->code == EINPROGRESS)
        rfs_loop_turn(cache_loop);
    return obstacle;
}

void cache_start(uint64_t limit)
{
    const struct rfs_error *obstacle;

    if (cache)
        cache_stop();
    cache_limit = limit;
    obstacle = cache_attempt(&cache, limit);
    ck_assert_msg(!obstacle, "%s", obstacle ? obstacle->message : "");
}

void cache_stop(void)
{
    rfs_cache_destroy(cache);
    cache = NULL;
}

void cache_restart(void)
{
    cache_start(cache_limit);
}

void cache_wait_for(const bool *done)
{
    while (!*done)
        rfs_loop_turn(cache_loop);
}

static void settled(struct rfs_cache_wait *wait)
{
    (void)wait;
    finished = true;
}

void cache_settle(void)
{
    struct rfs_cache_wait wait = { .done = settled };

    /* One metadata operation may call for another: a survey for a digest, and that for a removal.
     */
    for (int round = 0; round < 3; round++) {
        finished = false;
        ck_assert(rfs_cache_settle(cache, &wait));
        cache_wait_for(&finished);
    }
}

uint64_t cache_stat(const char *name)
{
    json_t *stats = rfs_cache_stats(cache);
    json_t *value = json_object_get(stats, name);
    json_int_t count = json_integer_value(value);

    ck_assert(json_is_integer(value));
    json_decref(stats);
    return (uint64_t)count;
}

static int add_usage(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)path, (void)type, (void)place;
    usage += (uint64_t)status->st_blocks * S_BLKSIZE;
    return 0;
}

uint64_t cache_disk_usage(void)
{
    usage = 0;
    ck_assert_int_eq(nftw(cache_path, add_usage, WALK_DESCRIPTORS, FTW_PHYS), 0);
    return usage;
}

static int remove_path(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

void cache_remove_directory(void)
{
    nftw(cache_path, remove_path, WALK_DESCRIPTORS, FTW_PHYS | FTW_DEPTH);
}

const glob_t *cache_files(const char *pattern)
{
    char path[PATH_MAX];

    globfree(&matches);
    rfs_text_format(path, sizeof(path), "%s/rdmafs-cache/%s", cache_path, pattern);
    glob(path, 0, NULL, &matches);
    return &matches;
}

void cache_flip_byte(const char *path, uint64_t offset)
{
    int fd = open(path, O_RDWR);
    uint8_t byte;

    ck_assert_int_eq(pread(fd, &byte, 1, (off_t)offset), 1);
    byte ^= 1;
    ck_assert_int_eq(pwrite(fd, &byte, 1, (off_t)offset), 1);
    close(fd);
}

/* Puts the extent's bytes into `truth`, and returns their number. */
static uint32_t make_extent(const struct sample *sample, uint64_t extent)
{
    uint32_t length = rfs_extent_length(sample->size, extent);
    uint64_t state = rfs_mix(rfs_mix(sample->content) + extent);

    for (uint64_t i = 0; i < rfs_divide_up(length, sizeof(*truth)); i++)
        truth[i] = rfs_random(&state);
    return length;
}

struct rfs_hash sample_digest(const struct sample *sample)
{
    struct rfs_hash hashes[64];

    ck_assert_uint_le(rfs_extent_count(sample->size), RFS_COUNT_OF(hashes));
    for (uint64_t extent = 0; extent < rfs_extent_count(sample->size); extent++)
        hashes[extent] = rfs_hash_of(truth, make_extent(sample, extent));
    return rfs_content_digest(hashes, sample->size);
}

struct rfs_cache_entry *sample_open(const struct sample *sample)
{
    char path[64];
    struct rfs_cache_key key = {
        .identity = rfs_hash_of(&sample->version, sizeof(sample->version)),
        .size = sample->size,
        .path = path,
    };
    struct rfs_cache_entry *entry;

    if (sample->with_digest)
        key.digest = sample_digest(sample);
    rfs_text_format(path, sizeof(path), "/models/%" PRIu64, sample->version);
    entry = rfs_cache_open(cache, &key);
    ck_assert_ptr_nonnull(entry);
    rfs_cache_note_open(entry);
    return entry;
}

static void request_done(struct rfs_cache_request *request)
{
    (void)request;
    finished = true;
}

uint32_t sample_write(const struct sample *sample, struct rfs_cache_entry *entry, uint64_t extent,
                      uint32_t blocks)
{
    struct rfs_cache_request request = {
        .extent = extent, .blocks = blocks, .buffer = truth, .done = request_done
    };

    rfs_extent_sum(truth, make_extent(sample, extent), &request.sums);
    finished = false;
    if (!rfs_cache_write(entry, &request))
        return 0;
    ck_assert(!finished);
    cache_wait_for(&finished);
    return request.blocks;
}

uint32_t sample_read(const struct sample *sample, struct rfs_cache_entry *entry, uint64_t extent,
                     uint32_t blocks)
{
    struct rfs_cache_request request = {
        .extent = extent, .blocks = blocks, .buffer = buffer, .done = request_done
    };
    uint32_t length = make_extent(sample, extent);

    memset(buffer, UNTOUCHED, rfs_block_count(length) * RFS_BLOCK_SIZE);
    finished = false;
    if (!rfs_cache_read(entry, &request))
        return 0;
    ck_assert(!finished);
    cache_wait_for(&finished);
    ck_assert_uint_eq(request.blocks & ~blocks, 0);
    for (uint32_t block = 1, start = 0; start < length; block <<= 1, start += RFS_BLOCK_SIZE) {
        if (request.blocks & block)
            ck_assert(
                !memcmp(buffer + start, (char *)truth + start, rfs_blocks_bytes(block, length)));
        else if (!(blocks & block))
            ck_assert(buffer[start] == UNTOUCHED &&
                      buffer[start + RFS_BLOCK_SIZE - 1] == UNTOUCHED);
    }
    if (request.blocks)
        ck_assert_mem_eq(request.sums.hash.bytes, rfs_hash_of(truth, length).bytes,
                         sizeof(struct rfs_hash));
    return request.blocks;
}

static uint64_t pass_over(const struct sample *sample, bool fill)
{
    struct rfs_cache_entry *entry = sample_open(sample);
    uint64_t hit = 0;

    for (uint64_t extent = 0; extent < rfs_extent_count(sample->size); extent++) {
        uint32_t length = rfs_extent_length(sample->size, extent);
        uint32_t all = rfs_blocks_between(0, length);
        uint32_t found = sample_read(sample, entry, extent, all);

        hit += rfs_blocks_bytes(found, length);
        if (fill && found != all)
            sample_write(sample, entry, extent, all & ~found);
    }
    rfs_cache_close(entry);
    return hit;
}

uint64_t sample_load(const struct sample *sample)
{
    return pass_over(sample, true);
}

uint64_t sample_cached(const struct sample *sample)
{
    return pass_over(sample, false);
}
