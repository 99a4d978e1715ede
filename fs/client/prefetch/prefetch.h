/* Fetches ahead of a file's readers: one prefetcher for each version, shared by all its handles.
 *
 * It follows any number of streams, and a stream's window grows only with what it has consumed,
 * so a peek or scattered reads start nothing. Leases, and so the server's disk, run further
 * ahead than the data. With prefetch=auto, a stream that reaches the end of a model's shard
 * carries on into the next one.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_PREFETCH_H
#define RFS_FS_CLIENT_PREFETCH_PREFETCH_H

#include "fs/client/prefetch/successor.h"

struct rfs_prefetch {
    struct rfs_observer observer;
    struct rfs_list moving_streams; /* of all files */
    uint64_t moving_count;          /* with those that have left since `counted_us` */
    uint64_t speed_mbps;            /* of the rails to the fastest server, at `counted_us` */
    uint64_t counted_us;
    struct rfs_successors successors;
    uint64_t next_shards; /* how many shards it has gone on into */
};

/* From now on it watches the client's reads, unless the settings turn prefetch off. */
void rfs_prefetch_init(struct rfs_client *client);
/* For a client that is stopping and has no documents: closes the shards that it opened. */
void rfs_prefetch_stop(struct rfs_client *client);

#endif
