/* Finds and opens the shard that follows a file, so that prefetch can go on into it.
 *
 * This is a guess: failures are silent, and the next shard is closed again within seconds.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_SUCCESSOR_H
#define RFS_FS_CLIENT_PREFETCH_SUCCESSOR_H

#include "fs/client/file/open.h"

/* What the earlier shards have shown of a loader. */
struct rfs_loader {
    uint64_t consumed;
    bool page_cache;
};

struct rfs_successors {
    struct rfs_list all;
    /* The loader is likely to come to this open file next. */
    void (*opened)(struct rfs_file *shard, const struct rfs_loader *loader);
};

void rfs_successor_start(struct rfs_successors *successors, struct rfs_file *file,
                         const struct rfs_loader *loader);
/* Ends them all, for a client that is stopping and has no documents. */
void rfs_successors_stop(struct rfs_successors *successors);

#endif
