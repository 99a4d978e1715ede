#include "fs/cache/index/room.h"

#include "fs/cache/index/catalog.h"
#include "fs/cache/index/content.h"
#include "fs/cache/index/map.h"

#include <time.h>

#define VISIT_GAP (60 * RFS_SECOND)
#define MAX_SPARED RFS_GIB
#define LARGEST_STEP (256 * RFS_MIB)

enum {
    SPARED_SHARE = 20, /* of the disk stays free for others, up to MAX_SPARED */
    STEP_SHARE = 64,   /* of the capacity is cut off a large content at a time */
    SLACK_SHARE = 256  /* of the capacity is for the filesystem's own blocks and writes under way */
};

/* The time of day, since it must outlast a reboot; but it never repeats or goes back. */
static uint64_t calendar_now(struct rfs_cache *cache)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    cache->calendar_us = rfs_max(cache->calendar_us + 1,
                                 (uint64_t)now.tv_sec * RFS_SECOND + (uint64_t)now.tv_nsec / 1000);
    return cache->calendar_us;
}

bool rfs_room_visited(const struct rfs_content *content)
{
    return content->visit_bytes > content->size / 2;
}

/* Loaders open a file for its header and again for the rest: a peek is not a visit. */
static void end_visit(struct rfs_content *content)
{
    if (!rfs_room_visited(content))
        return;
    content->previous_visit_us = content->visit_us;
    content->visit_bytes = 0;
}

void rfs_room_note_open(struct rfs_content *content)
{
    end_visit(content);
    rfs_room_note_use(content, 0);
}

void rfs_room_note_use(struct rfs_content *content, uint64_t bytes)
{
    uint64_t now = calendar_now(content->cache);
    bool after_gap = now - content->used_us > VISIT_GAP;

    if (after_gap)
        end_visit(content);
    if (after_gap || content->visit_bytes == 0)
        content->visit_us = now;
    content->visit_bytes += bytes;
    content->used_us = now;
    rfs_list_remove(&content->in_order);
    rfs_list_append(content->order, &content->in_order);
    rfs_catalog_save(content);
}

static uint64_t overhead(const struct rfs_cache *cache)
{
    return cache->folders + rfs_catalog_bytes(cache->catalog);
}

uint64_t rfs_room_used(const struct rfs_cache *cache)
{
    return cache->allocated + overhead(cache);
}

uint64_t rfs_cache_capacity(const struct rfs_cache *cache)
{
    return rfs_min(cache->limit, cache->disk_room);
}

/* By how much the cache would be too large with `more`, once all that is under way has ended. */
static uint64_t excess(const struct rfs_cache *cache, uint64_t more)
{
    uint64_t wanted = rfs_room_used(cache) + cache->reserved + more;
    uint64_t allowed = rfs_cache_capacity(cache) + cache->leaving;

    return wanted > allowed ? wanted - allowed : 0;
}

static void evict_from(struct rfs_content *victim, uint64_t needed)
{
    struct rfs_cache *cache = victim->cache;
    uint64_t left = victim->allocated - victim->shedding;
    uint64_t step = rfs_max(needed, rfs_min(rfs_cache_capacity(cache) / STEP_SHARE, LARGEST_STEP));

    if (victim->passed == RFS_NEVER_PASSED && left > step + RFS_EXTENT_SIZE &&
        rfs_meta_op_load_map(victim, step)) {
        cache->counters.evicted_bytes += step;
        return;
    }
    cache->counters.evicted_bytes += left;
    rfs_content_empty(victim);
}

/* Evicts from contents last used before `before_us` until `more` fits. Returns whether it does. */
static bool evict(struct rfs_cache *cache, uint64_t more, uint64_t before_us)
{
    RFS_LIST_EACH (&cache->evictable, victim, struct rfs_content, in_order) {
        uint64_t needed = excess(cache, more);

        if (needed == 0 || victim->used_us >= before_us)
            break;
        if (victim->writes == 0 && victim->allocated > victim->shedding)
            evict_from(victim, needed);
    }
    return excess(cache, more) == 0;
}

bool rfs_room_reserve(struct rfs_content *content, uint64_t bytes)
{
    struct rfs_cache *cache = content->cache;
    uint64_t before_us =
        content->previous_visit_us ? content->previous_visit_us : content->visit_us;

    if (!evict(cache, bytes, content->order == &cache->kept ? RFS_NEVER : before_us))
        return false;
    cache->reserved += bytes;
    return true;
}

void rfs_room_measured(struct rfs_cache *cache, const struct rfs_disk_space *space)
{
    uint64_t spared = rfs_min(space->total / SPARED_SHARE, MAX_SPARED);
    uint64_t reachable;

    cache->folders = space->folders;
    reachable = rfs_room_used(cache) + space->available;
    cache->disk_room = space->total ? reachable - rfs_min(spared, reachable) : UINT64_MAX;
    /* Writes under way may be on the disk already, and would then count twice. */
    if (cache->reserved == 0)
        evict(cache, 0, RFS_NEVER);
}

static uint64_t size_when_complete(const struct rfs_content *content)
{
    return rfs_disk_round(content->size) +
           rfs_disk_round(rfs_extent_count(content->size) * RFS_EXTENT_RECORD_SIZE);
}

uint64_t rfs_cache_promised(const struct rfs_cache *cache)
{
    uint64_t bytes =
        overhead(cache) + rfs_min(rfs_cache_capacity(cache) / SLACK_SHARE, 16 * RFS_MIB);

    RFS_LIST_EACH (&cache->kept, content, struct rfs_content, in_order)
        bytes += rfs_max(content->allocated, size_when_complete(content));
    return bytes;
}
