/* Stores blocks: the data first, through the ring, then the record that says they are there.
 *
 * Nothing is synced. If a crash keeps the record and loses the data, the checksums notice.
 *
 * Threads: call in only from the loop's thread, where `done` runs too.
 * Errors:  after a write fails, writes are refused for a few seconds.
 */
#ifndef RFS_FS_CACHE_IO_WRITE_H
#define RFS_FS_CACHE_IO_WRITE_H

#include "common/event/ring.h"
#include "fs/cache/index/room.h"
#include "fs/cache/io/transfer.h"

struct rfs_cache_writer {
    struct rfs_room *room;
    struct rfs_ring *ring;
    struct rfs_cache_queue queue;
    unsigned commits; /* how many of the disk's metadata operations are this writer's */
    uint64_t started;
    uint64_t paused_until_us;
    uint64_t written_bytes;
    uint64_t refused_bytes; /* for lack of room */
};

/* `writer` starts zeroed. Returns 0 or -errno; destroy it either way, once no write is under way.
 */
int rfs_cache_writer_init(struct rfs_cache_writer *writer, struct rfs_loop *loop,
                          struct rfs_room *room);
void rfs_cache_writer_destroy(struct rfs_cache_writer *writer);

/* `key` is what the blocks were fetched under. Returns false, and never calls `done`, if they are
 * already stored, there is no room, or the writer is paused. */
bool rfs_cache_writer_submit(struct rfs_cache_writer *writer, struct rfs_content *content,
                             const struct rfs_cache_key *key, struct rfs_cache_request *request);
bool rfs_cache_writer_paused(const struct rfs_cache_writer *writer);

#endif
