#include "fs/cache/cache.h"

#include "common/text.h"
#include "fs/cache/private.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct settling {
    struct rfs_meta_op op;
    struct rfs_cache_wait *wait;
};

static struct rfs_cache *cache_of(const struct rfs_content *content)
{
    return container_of(content->index, struct rfs_cache, index);
}

static void content_changed(struct rfs_content *content)
{
    rfs_catalog_save(cache_of(content)->catalog, content);
}

static void content_unshared(struct rfs_content *content)
{
    rfs_catalog_save_next(cache_of(content)->catalog, content);
}

static void content_relinked(struct rfs_content *content)
{
    rfs_manifest_store_save(&cache_of(content)->store);
}

static void content_discarded(struct rfs_content *content)
{
    rfs_catalog_erase(cache_of(content)->catalog, content);
}

static void content_examined(struct rfs_content *content)
{
    rfs_verifier_consider(cache_of(content)->verifier, content);
}

static const struct rfs_index_events index_events = {
    .changed = content_changed,
    .unshared = content_unshared,
    .relinked = content_relinked,
    .discarded = content_discarded,
    .examined = content_examined,
};

static void disk_measured(struct rfs_cache_disk *disk, const struct rfs_disk_space *space)
{
    rfs_room_measured(&container_of(disk, struct rfs_cache, disk)->room, space);
}

static int start_parts(struct rfs_cache *cache)
{
    int result = rfs_cache_disk_start(&cache->disk);

    if (result == 0)
        result = rfs_cache_index_init(&cache->index, &cache->disk, &index_events);
    if (result == 0)
        result = rfs_cache_writer_init(&cache->writer, cache->disk.loop, &cache->room);
    if (result)
        return result;
    rfs_cache_reader_init(&cache->reader, &cache->index);
    cache->verifier = rfs_verifier_create(&cache->reader);
    cache->catalog = rfs_catalog_create(&cache->index);
    cache->room = (struct rfs_room){ .index = &cache->index, .catalog = cache->catalog };
    rfs_manifest_store_init(&cache->store, &cache->manifests, &cache->room);
    return cache->verifier && cache->catalog ? 0 : -ENOMEM;
}

int rfs_cache_create(struct rfs_loop *loop, const char *directory, struct rfs_cache **out,
                     struct rfs_error *error)
{
    size_t path_size = strlen(directory) + 1;
    struct rfs_cache *cache = calloc(1, sizeof(*cache) + path_size);
    int result;

    if (!cache)
        return rfs_fail_memory(error);
    memcpy(cache->path, directory, path_size);
    cache->disk =
        (struct rfs_cache_disk){ .loop = loop, .path = cache->path, .measured = disk_measured };
    rfs_manifests_init(&cache->manifests, &cache->index);
    result = start_parts(cache);
    if (result) {
        rfs_cache_destroy(cache);
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the cache");
    }
    *out = cache;
    return 0;
}

static void finish_meta_ops(struct rfs_cache_disk *disk)
{
    while (disk->meta_ops)
        rfs_loop_turn(disk->loop);
}

void rfs_cache_destroy(struct rfs_cache *cache)
{
    struct rfs_cache_disk *disk = &cache->disk;

    assert(rfs_loop_is_current(disk->loop));
    disk->closing = true;
    rfs_timer_stop(&cache->loading.retry);
    while (cache->reader.queue.count || cache->writer.queue.count || disk->meta_ops ||
           rfs_list_linked(&cache->loading.call.in_health))
        rfs_loop_turn(disk->loop);
    rfs_manifest_store_flush(&cache->store);
    if (cache->catalog)
        rfs_catalog_flush(cache->catalog);
    finish_meta_ops(disk);
    assert(cache->room.reserved == 0);

    rfs_cache_disk_stop_reading(disk);
    /* A create that failed has not started every part. */
    if (cache->reader.index)
        rfs_cache_reader_destroy(&cache->reader);
    /* Stopping a part runs callbacks, which may begin more operations. */
    finish_meta_ops(disk);
    if (cache->verifier)
        rfs_verifier_destroy(cache->verifier);
    if (cache->writer.room)
        rfs_cache_writer_destroy(&cache->writer);
    finish_meta_ops(disk);
    rfs_manifest_store_stop(&cache->store);
    rfs_cache_index_destroy(&cache->index);
    rfs_manifests_destroy(&cache->manifests);
    if (cache->catalog)
        rfs_catalog_destroy(cache->catalog);
    rfs_cache_disk_stop(disk);
    free(cache);
}

static void settled(struct rfs_meta_op *op)
{
    struct settling *settling = container_of(op, struct settling, op);
    struct rfs_cache_wait *wait = settling->wait;

    free(settling);
    wait->done(wait);
}

bool rfs_cache_settle(struct rfs_cache *cache, struct rfs_cache_wait *wait)
{
    struct settling *settling = malloc(sizeof(*settling));

    rfs_catalog_flush(cache->catalog);
    if (!settling)
        return false;
    *settling = (struct settling){ .op.done = settled, .wait = wait };
    rfs_meta_op_submit(&cache->disk, &settling->op, NULL);
    return true;
}

uint64_t rfs_cache_capacity(const struct rfs_cache *cache)
{
    return rfs_room_capacity(&cache->room);
}

uint64_t rfs_cache_promised(const struct rfs_cache *cache)
{
    return rfs_room_promised(&cache->room);
}

const struct rfs_error *rfs_cache_failure(const struct rfs_cache *cache)
{
    return rfs_cache_writer_paused(&cache->writer) ? &cache->disk.failure : NULL;
}

bool rfs_cache_is_direct(const struct rfs_cache *cache)
{
    return cache->disk.directory.direct;
}

bool rfs_cache_is_on_fuse(const struct rfs_cache *cache)
{
    return cache->disk.directory.on_fuse;
}

bool rfs_cache_is_read_only(const struct rfs_cache *cache)
{
    return cache->disk.directory.read_only;
}

bool rfs_cache_is_stalled(const struct rfs_cache *cache)
{
    return rfs_disk_is_stalled(&cache->disk.health);
}

struct rfs_cache_counters rfs_cache_counters(const struct rfs_cache *cache)
{
    return (struct rfs_cache_counters){
        .checksum_errors = cache->reader.checksum_errors,
        .disk_errors = cache->disk.errors,
        .written_bytes = cache->writer.written_bytes,
        .refused_bytes = cache->writer.refused_bytes,
        .evicted_bytes = cache->room.evicted_bytes,
    };
}

static const char *state_name(const struct rfs_cache *cache)
{
    if (rfs_cache_obstacle(cache))
        return "off";
    if (rfs_cache_is_stalled(cache))
        return "stalled";
    if (rfs_cache_is_read_only(cache))
        return "read-only";
    return rfs_cache_failure(cache) ? "failing" : "ok";
}

static json_t *last_error_json(const struct rfs_cache *cache)
{
    const struct rfs_error *obstacle = rfs_cache_obstacle(cache);
    const struct rfs_error *error = obstacle ? obstacle : &cache->disk.failure;

    return error->code ? rfs_error_json(error) : json_null();
}

json_t *rfs_cache_stats(const struct rfs_cache *cache)
{
    const struct rfs_cache_counters counters = rfs_cache_counters(cache);
    const struct {
        const char *name;
        uint64_t value;
    } counts[] = {
        { "limit", cache->room.limit },
        { "capacity", rfs_cache_capacity(cache) },
        { "used", rfs_room_used(&cache->room) },
        { "stored", cache->index.stored },
        { "entries", cache->index.by_id.count - cache->index.ghost_count },
        { "written_bytes", counters.written_bytes },
        { "refused_bytes", counters.refused_bytes },
        { "evicted_bytes", counters.evicted_bytes },
        { "checksum_errors", counters.checksum_errors },
        { "disk_errors", counters.disk_errors },
        { "stalls", cache->disk.health.stalls },
    };
    json_t *stats = json_pack("{s:o, s:s, s:o, s:o, s:b}", "directory", rfs_text_json(cache->path),
                              "state", state_name(cache), "last_error", last_error_json(cache),
                              "io", rfs_ring_stats(cache->writer.ring), "direct",
                              !rfs_cache_obstacle(cache) && rfs_cache_is_direct(cache));

    for (size_t i = 0; i < RFS_COUNT_OF(counts); i++)
        json_object_set_new(stats, counts[i].name, rfs_count_json(counts[i].value));
    return stats;
}
