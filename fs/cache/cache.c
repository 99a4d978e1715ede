#include "fs/cache/cache.h"

#include "common/admin/options.h"
#include "common/text.h"
#include "fs/cache/index/audit.h"
#include "fs/cache/io/transfer.h"
#include "fs/cache/index/catalog.h"
#include "fs/cache/index/content.h"
#include "fs/cache/index/room.h"
#include "fs/cache/io/verify.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define LIMIT_OF_UNKNOWN_DISK RFS_GIB

void rfs_cache_note_failure(struct rfs_cache *cache, int result, const char *action)
{
    bool full = result == -ENOSPC || result == -EDQUOT;

    cache->counters.disk_errors++;
    rfs_fail_errno(&cache->failure, full ? RFS_CAPACITY : RFS_IO, -result,
                   "cannot %s in cache_dir %s", action, cache->path);
    rfs_error_report(&cache->failure);
}

const struct rfs_error *rfs_cache_failure(const struct rfs_cache *cache)
{
    return rfs_now_us() < cache->paused_until_us ? &cache->failure : NULL;
}

bool rfs_cache_is_direct(const struct rfs_cache *cache)
{
    return cache->directory.direct;
}

static int start_threads(struct rfs_cache *cache, struct rfs_error *error)
{
    unsigned readers = (unsigned)rfs_clamp(2 * (uint64_t)rfs_processor_count(), 4, 16);
    int result = getrandom(&cache->id_seed, sizeof(cache->id_seed), 0) < 0 ? -errno : 0;

    if (result == 0)
        result = rfs_ring_create(cache->loop, &cache->ring);
    if (result == 0)
        result = rfs_workqueue_create(cache->loop, "cache-reader", readers, &cache->readers);
    if (result == 0)
        result = rfs_workqueue_create(cache->loop, "cache-keeper", 1, &cache->meta_thread);
    if (result == 0 && !rfs_verifier_create(cache))
        result = -ENOMEM;
    return result ? rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the cache") : 0;
}

static void set_limit(struct rfs_cache *cache, uint64_t limit)
{
    struct rfs_disk_space space = rfs_cache_directory_space(&cache->directory);

    if (limit == RFS_OPTION_UNSET)
        limit = space.total ? (space.available + cache->allocated) / 2 : LIMIT_OF_UNKNOWN_DISK;
    cache->limit = rfs_min(limit, INT64_MAX);
    rfs_room_measured(cache, &space);
}

int rfs_cache_create(struct rfs_loop *loop, const char *directory, uint64_t limit,
                     struct rfs_cache **out, struct rfs_error *error)
{
    size_t path_size = strlen(directory) + 1;
    struct rfs_cache *cache = calloc(1, sizeof(*cache) + path_size);

    if (!cache)
        return rfs_fail_memory(error);
    cache->loop = loop;
    memcpy(cache->path, directory, path_size);
    rfs_list_init(&cache->evictable);
    rfs_list_init(&cache->kept);
    rfs_list_init(&cache->ghosts);
    rfs_list_init(&cache->mapped);
    rfs_cache_reads_init(cache);
    rfs_cache_writes_init(cache);
    if (rfs_cache_directory_open(&cache->directory, directory, error) ||
        start_threads(cache, error) || rfs_catalog_create(cache, error))
        goto destroy;
    set_limit(cache, limit);
    if (!rfs_audit_start(cache)) {
        rfs_fail_memory(error);
        goto destroy;
    }
    *out = cache;
    return 0;

destroy:
    rfs_cache_destroy(cache);
    return -error->code;
}

static void finish_work(struct rfs_cache *cache)
{
    cache->closing = true;
    while (cache->reads.count || cache->writes.count || cache->meta_ops)
        rfs_loop_turn(cache->loop);
    if (cache->catalog)
        rfs_catalog_flush(cache->catalog);
    while (cache->meta_ops)
        rfs_loop_turn(cache->loop);
}

void rfs_cache_destroy(struct rfs_cache *cache)
{
    finish_work(cache);
    if (cache->readers)
        rfs_workqueue_destroy(cache->readers);
    if (cache->verifier)
        rfs_verifier_destroy(cache->verifier);
    if (cache->meta_thread)
        rfs_workqueue_destroy(cache->meta_thread);
    if (cache->ring)
        rfs_ring_destroy(cache->ring);
    rfs_timer_stop(&cache->stall);
    rfs_content_destroy_all(cache);
    if (cache->catalog)
        rfs_catalog_destroy(cache->catalog);
    rfs_cache_directory_close(&cache->directory);
    free(cache);
}

struct rfs_cache_counters rfs_cache_counters(const struct rfs_cache *cache)
{
    return cache->counters;
}

static const char *state_name(const struct rfs_cache *cache)
{
    if (rfs_cache_reads_stalled(cache))
        return "stalled";
    return rfs_cache_failure(cache) ? "failing" : "ok";
}

json_t *rfs_cache_stats(const struct rfs_cache *cache)
{
    const struct rfs_cache_counters *counters = &cache->counters;
    const struct {
        const char *name;
        uint64_t value;
    } counts[] = {
        { "limit", cache->limit },
        { "capacity", rfs_cache_capacity(cache) },
        { "used", rfs_room_used(cache) },
        { "stored", cache->stored },
        { "entries", cache->by_id.count - cache->ghost_count },
        { "written_bytes", counters->written_bytes },
        { "refused_bytes", counters->refused_bytes },
        { "evicted_bytes", counters->evicted_bytes },
        { "checksum_errors", counters->checksum_errors },
        { "disk_errors", counters->disk_errors },
    };
    json_t *stats = json_pack("{s:o, s:s, s:o, s:o, s:b}", "directory", rfs_text_json(cache->path),
                              "state", state_name(cache), "last_error",
                              counters->disk_errors ? rfs_error_json(&cache->failure) : json_null(),
                              "io", rfs_ring_stats(cache->ring), "direct", cache->directory.direct);

    for (size_t i = 0; i < RFS_COUNT_OF(counts); i++)
        json_object_set_new(stats, counts[i].name, rfs_count_json(counts[i].value));
    return stats;
}
