#include "fs/cache/index/room.h"

#include "common/admin/options.h"
#include "common/units.h"
#include "fs/cache/index/map.h"

#include <assert.h>
#include <time.h>

#define VISIT_GAP (60 * RFS_SECOND)
#define LIMIT_OF_UNKNOWN_DISK RFS_GIB
#define MAX_SPARED RFS_GIB
#define LARGEST_STEP (256 * RFS_MIB)

enum {
    GHOST_SHARE = 32,  /* of the limit may be taken by the catalog records of ghosts */
    SPARED_SHARE = 20, /* of the disk stays free by default, up to MAX_SPARED */
    STEP_SHARE = 64,   /* of the capacity is cut off a large content at a time */
    SLACK_SHARE = 256  /* of the capacity is for the filesystem's own blocks and writes under way */
};

/* Times of use must outlast a reboot, so they are times of day. These never repeat or go back. */
static uint64_t calendar_now(struct rfs_cache_index *index)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    index->calendar_us = rfs_max(index->calendar_us + 1,
                                 (uint64_t)now.tv_sec * RFS_SECOND + (uint64_t)now.tv_nsec / 1000);
    return index->calendar_us;
}

/* Loaders open a file for its header and again for the rest, so a short read ends no visit. */
static void end_visit(struct rfs_content *content)
{
    if (!rfs_content_visited(content))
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
    uint64_t now = calendar_now(content->index);
    bool after_gap = now - content->used_us > VISIT_GAP;

    if (after_gap)
        end_visit(content);
    if (after_gap || content->visit_bytes == 0)
        content->visit_us = now;
    content->visit_bytes += bytes;
    content->used_us = now;
    rfs_list_remove(&content->in_order);
    rfs_list_append(content->order, &content->in_order);
    content->index->events->changed(content);
}

static uint64_t overhead(const struct rfs_room *room)
{
    return room->folders + room->manifest_bytes + rfs_catalog_bytes(room->catalog);
}

uint64_t rfs_room_used(const struct rfs_room *room)
{
    return room->index->allocated + overhead(room);
}

uint64_t rfs_room_capacity(const struct rfs_room *room)
{
    return rfs_min(room->limit, room->disk_room);
}

/* By how much the cache would be too large with `more`, once all that is under way has ended. */
static uint64_t excess(const struct rfs_room *room, uint64_t more)
{
    uint64_t wanted = rfs_room_used(room) + room->reserved + more;
    uint64_t allowed = rfs_room_capacity(room) + room->index->leaving;

    return wanted > allowed ? wanted - allowed : 0;
}

static void evict_from(struct rfs_room *room, struct rfs_content *victim, uint64_t needed)
{
    uint64_t left = victim->allocated - victim->shedding;
    uint64_t step = rfs_max(needed, rfs_min(rfs_room_capacity(room) / STEP_SHARE, LARGEST_STEP));

    assert(!rfs_content_is_pinned(victim) && rfs_list_empty(&victim->holders) &&
           victim->writes == 0);
    if (victim->passed == RFS_NEVER_PASSED && left > step + RFS_EXTENT_SIZE &&
        rfs_content_load_map(victim, step)) {
        room->evicted_bytes += step;
        return;
    }
    room->evicted_bytes += left;
    rfs_content_empty(victim);
}

/* Evicts from contents last used before `before_us` until `more` fits. Returns whether it does. */
static bool evict(struct rfs_room *room, uint64_t more, uint64_t before_us)
{
    RFS_LIST_EACH (&room->index->evictable, victim, struct rfs_content, in_order) {
        uint64_t needed = excess(room, more);

        if (needed == 0 || victim->used_us >= before_us)
            break;
        if (victim->writes == 0 && victim->allocated > victim->shedding)
            evict_from(room, victim, needed);
    }
    return excess(room, more) == 0;
}

bool rfs_room_reserve(struct rfs_room *room, struct rfs_content *content, uint64_t bytes)
{
    uint64_t before_us =
        content->previous_visit_us ? content->previous_visit_us : content->visit_us;

    if (!evict(room, bytes, content->order == &room->index->kept ? RFS_NEVER : before_us))
        return false;
    room->reserved += bytes;
    return true;
}

void rfs_room_release(struct rfs_room *room, uint64_t bytes)
{
    assert(room->reserved >= bytes);
    room->reserved -= bytes;
}

static void shrink(struct rfs_room *room)
{
    /* Writes under way may be on the disk already, and would then count twice. */
    if (room->reserved == 0 && !room->index->disk->directory.read_only)
        evict(room, 0, RFS_NEVER);
}

void rfs_room_set_manifest_bytes(struct rfs_room *room, uint64_t bytes)
{
    room->manifest_bytes = bytes;
    shrink(room);
}

void rfs_room_measured(struct rfs_room *room, const struct rfs_disk_space *space)
{
    uint64_t spared = rfs_min(space->total / SPARED_SHARE, MAX_SPARED);
    uint64_t reachable;

    if (room->spared)
        rfs_parse_size_or_share(room->spared, space->total, &spared);
    room->folders = space->folders;
    reachable = rfs_room_used(room) + space->available;
    room->disk_room = space->total ? reachable - rfs_min(spared, reachable) : UINT64_MAX;
    shrink(room);
}

static uint64_t size_when_complete(const struct rfs_content *content)
{
    return rfs_disk_round(content->size) +
           rfs_disk_round(rfs_extent_count(content->size) * RFS_EXTENT_RECORD_SIZE);
}

uint64_t rfs_room_promised(const struct rfs_room *room)
{
    uint64_t bytes = overhead(room) + rfs_min(rfs_room_capacity(room) / SLACK_SHARE, 16 * RFS_MIB);

    RFS_LIST_EACH (&room->index->kept, content, struct rfs_content, in_order)
        bytes += rfs_max(content->allocated, size_when_complete(content));
    return bytes;
}

void rfs_room_set_limit(struct rfs_room *room, uint64_t limit, const struct rfs_disk_space *space)
{
    struct rfs_cache_index *index = room->index;

    if (limit == RFS_OPTION_UNSET)
        limit = space->total ? (space->available + index->allocated) / 2 : LIMIT_OF_UNKNOWN_DISK;
    room->limit = rfs_min(limit, INT64_MAX);
    index->max_ghosts = room->limit / GHOST_SHARE / RFS_CATALOG_RECORD_SIZE;
    rfs_room_measured(room, space);
}
