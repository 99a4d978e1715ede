/* The cache's size limit, and which contents are evicted when it is reached.
 *
 * A visit is one pass of a reader over a content. A content may evict only contents that nobody has
 * used since its own previous visit began. So a model larger than the cache does not evict its own
 * first half, while whatever is no longer read makes way for whatever is.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CACHE_INDEX_ROOM_H
#define RFS_FS_CACHE_INDEX_ROOM_H

#include "fs/cache/index/catalog.h"

/* It starts zeroed but for the first two fields and `spared`. */
struct rfs_room {
    struct rfs_cache_index *index;
    const struct rfs_catalog *catalog;
    uint64_t limit;
    const char *spared; /* what stays free on the disk, as a size or a share; or NULL */
    uint64_t disk_room; /* the most that the disk lets the cache take */
    uint64_t folders;
    uint64_t manifest_bytes;
    uint64_t reserved; /* for writes under way */
    uint64_t evicted_bytes;
};

/* Call it once the catalog is loaded. A `limit` of RFS_OPTION_UNSET takes half the free space. */
void rfs_room_set_limit(struct rfs_room *room, uint64_t limit, const struct rfs_disk_space *space);

/* Notes that `bytes` of the content were asked for, whether it has them or not. */
void rfs_room_note_use(struct rfs_content *content, uint64_t bytes);
void rfs_room_note_open(struct rfs_content *content);

/* Reserves room for a write, evicting if need be, or returns false. The room is free once the
 * metadata operations that are now queued have run. */
bool rfs_room_reserve(struct rfs_room *room, struct rfs_content *content, uint64_t bytes);
void rfs_room_release(struct rfs_room *room, uint64_t bytes);

/* These two record what they are told, and evict if the cache is now too large. */
void rfs_room_set_manifest_bytes(struct rfs_room *room, uint64_t bytes);
void rfs_room_measured(struct rfs_room *room, const struct rfs_disk_space *space);

/* What the cache takes on the disk. */
uint64_t rfs_room_used(const struct rfs_room *room);
/* The limit, or less on a disk that is filling up. */
uint64_t rfs_room_capacity(const struct rfs_room *room);
/* What cannot be evicted, once every held and pinned content is complete. */
uint64_t rfs_room_promised(const struct rfs_room *room);

#endif
