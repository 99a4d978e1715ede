/* Brings blocks into a buffer: from the disk cache, or by lease and READ from a proven source.
 *
 * A fetch tries other links, leases and sources for as long as there are any. It waits while its
 * extent's home opens the file, but not for a source to appear, since it would pin a buffer
 * meanwhile. It gives its blocks up with -EAGAIN, and the reads do the waiting
 * (fs/client/io/read.h).
 *
 * It passes a slow cache disk over, as cache_patience.h decides.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a fetch pins its buffer until nothing can write to it, even if no waiter is left.
 */
#ifndef RFS_FS_CLIENT_IO_FETCH_H
#define RFS_FS_CLIENT_IO_FETCH_H

#include "fs/client/core/account.h"
#include "fs/client/io/buffer.h"

struct rfs_fetches {
    struct rfs_client *client;
    struct rfs_observer observer;
    struct rfs_list all; /* oldest first */
    size_t count;
    uint64_t progress_us;      /* when any fetch last got blocks */
    struct rfs_list throttled; /* those that max_rate holds back */
    struct rfs_timer throttle_timer;
    uint64_t throttled_until_us;
    struct rfs_timer path_probe_timer;
    uint64_t probed_us;
    struct rfs_list on_cache; /* those that are reading the disk cache */
    struct rfs_timer cache_timer;
};

void rfs_fetches_init(struct rfs_client *client);
/* Turns the loop until every fetch has ended. The replicas must have been removed. */
void rfs_fetches_finish(struct rfs_client *client);

/* Fetches those of `blocks` that are neither valid nor coming. If it is `urgent`, it also hurries
 * those that are coming. The buffer must be pinned and its file open. Returns 0 or -ENOMEM. The
 * buffer's waiters are woken as blocks arrive or are given up, but never inside this call. */
int rfs_fetch_blocks(struct rfs_buffer *buffer, uint32_t blocks, bool urgent);

/* Ends the fetches of a borrowed buffer that the caller pins: at once, or as their READs finish. */
void rfs_fetches_cancel(struct rfs_buffer *buffer);

/* When the queue in which these blocks wait last moved on, if other files share it; or 0. */
uint64_t rfs_fetches_advanced_us(const struct rfs_buffer *buffer, uint32_t blocks);
/* What these blocks are waiting for. Sets *replica if they wait for one. */
enum rfs_cause rfs_fetches_obstacle(const struct rfs_buffer *buffer, uint32_t blocks,
                                    const struct rfs_replica **replica);

/* Frees buffers by ending the fetches that wait for a disk that hangs, but for the oldest `kept` of
 * those that have waiters. */
void rfs_fetches_drop_stalled(struct rfs_fetches *fetches, size_t kept);

#endif
