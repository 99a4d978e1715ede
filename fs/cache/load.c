/* Takes the directory up in the background, and tries again for as long as that fails.
 *
 * The metadata thread locks the directory and reads its files. The loop then decodes them.
 */
#include "fs/cache/index/audit.h"
#include "fs/cache/private.h"

#define FIRST_RETRY_US (100 * RFS_MILLISECOND)
#define LAST_RETRY_US (2 * RFS_SECOND)
/* The lock's holder is mostly a worker that is just ending. */
#define FIRST_LOCK_RETRY_US (5 * RFS_MILLISECOND)
#define LAST_LOCK_RETRY_US (250 * RFS_MILLISECOND)

static void read_directory(struct rfs_work *work)
{
    struct rfs_cache *cache = container_of(work, struct rfs_cache, loading.work);
    struct rfs_cache_loading *loading = &cache->loading;
    struct rfs_cache_directory *directory = &cache->disk.directory;

    loading->failed = rfs_cache_directory_open(directory, cache->path, &loading->error) ||
                      rfs_catalog_read(cache->catalog, &loading->error) ||
                      rfs_manifest_store_read(&cache->store, &loading->error);
    if (loading->failed)
        rfs_cache_directory_close(directory);
    else
        loading->space = rfs_cache_directory_space(directory);
}

/* Fails only for lack of memory. */
static bool decode(struct rfs_cache *cache)
{
    if (!rfs_catalog_load(cache->catalog))
        return false;
    rfs_room_set_limit(&cache->room, cache->loading.limit, &cache->loading.space);
    return rfs_manifest_store_load(&cache->store) && rfs_audit_start(&cache->index);
}

static void retry_later(struct rfs_cache *cache)
{
    struct rfs_cache_loading *loading = &cache->loading;
    uint64_t now = rfs_now_us();
    uint64_t delay_us = (now - loading->began_us) / 8;

    if (loading->error.code == EBUSY)
        delay_us = rfs_clamp(delay_us, FIRST_LOCK_RETRY_US, LAST_LOCK_RETRY_US);
    else
        delay_us = rfs_clamp(delay_us, FIRST_RETRY_US, LAST_RETRY_US);
    loading->obstacle = loading->error;
    rfs_timer_start(cache->disk.loop, &loading->retry, now + delay_us);
}

static void directory_read(struct rfs_work *work)
{
    struct rfs_cache *cache = container_of(work, struct rfs_cache, loading.work);
    struct rfs_cache_loading *loading = &cache->loading;
    struct rfs_cache_disk *disk = &cache->disk;

    rfs_disk_call_end(&disk->health, &loading->call);
    if (disk->closing)
        return;
    if (loading->failed) {
        retry_later(cache);
        return;
    }
    if (!decode(cache)) {
        rfs_fail_memory(&loading->obstacle);
        return;
    }
    if (disk->directory.read_only) {
        rfs_fail(&disk->failure, RFS_IO, EROFS,
                 "cache_dir %s is read-only, so the cache serves what it has and takes nothing "
                 "new: make it writable, and run 'rdmafsctl upgrade'",
                 cache->path);
        rfs_error_report(&disk->failure);
        cache->writer.paused_until_us = RFS_NEVER;
    }
    /* A write may still be on its way to the disk when this process has been killed. The next
     * worker must not get the lock, and verify that file, before it has landed. */
    rfs_ring_hold_file(cache->writer.ring, disk->directory.top);
    loading->done = true;
    if (loading->wait)
        loading->wait->done(loading->wait);
}

static void attempt(struct rfs_timer *timer)
{
    struct rfs_cache *cache = container_of(timer, struct rfs_cache, loading.retry);

    rfs_disk_call_begin(&cache->disk.health, &cache->loading.call);
    rfs_workqueue_submit(cache->disk.meta_thread, &cache->loading.work);
}

void rfs_cache_set_reserve(struct rfs_cache *cache, const char *reserve)
{
    cache->room.spared = reserve;
}

void rfs_cache_load(struct rfs_cache *cache, uint64_t limit, struct rfs_cache_wait *wait)
{
    struct rfs_cache_loading *loading = &cache->loading;

    *loading = (struct rfs_cache_loading){
        .limit = limit,
        .wait = wait,
        .began_us = rfs_now_us(),
        .retry.fire = attempt,
        .work = { .run = read_directory, .done = directory_read },
        .call.kind = RFS_DISK_CHANGE,
    };
    rfs_fail(&loading->obstacle, RFS_IO, EINPROGRESS, "the disk of cache_dir %s has not answered",
             cache->path);
    attempt(&loading->retry);
}

const struct rfs_error *rfs_cache_obstacle(const struct rfs_cache *cache)
{
    return cache->loading.done ? NULL : &cache->loading.obstacle;
}

bool rfs_cache_blames_disk(const struct rfs_error *obstacle)
{
    int code = obstacle->code;

    return code == ENOSPC || code == EDQUOT || code == EIO || code == EROFS || code == EINPROGRESS;
}
