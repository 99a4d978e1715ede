/* The limit, and who gives way when it is reached.
 *
 * A pass over a content is a visit. A content may take room only from those that have lain unused
 * since its previous visit began. So a set that is too large, and is read round and round, keeps
 * the part that it has; and whatever is no longer read gives way to whatever is.
 */
#ifndef RFS_FS_CACHE_ROOM_H
#define RFS_FS_CACHE_ROOM_H

#include "fs/cache/state.h"

/* Whether enough of it has been asked for since `visit_us` to count as a visit. */
bool rfs_room_visited(const struct rfs_content *content);

/* Notes that `bytes` of the content were asked for, whether it has them or not. */
void rfs_room_note_use(struct rfs_content *content, uint64_t bytes);
void rfs_room_note_open(struct rfs_content *content);

/* Makes room for a write and adds it to cache->reserved, or returns false. The room is free by
 * the time that the next metadata operation runs. */
bool rfs_room_reserve(struct rfs_content *content, uint64_t bytes);

/* Takes in the state of the disk, and evicts if the cache is now too large. */
void rfs_room_measured(struct rfs_cache *cache, const struct rfs_disk_space *space);

/* What the cache takes on the disk. */
uint64_t rfs_room_used(const struct rfs_cache *cache);

#endif
