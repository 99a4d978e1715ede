/* Makes up the cache fills that were dropped because the disk was behind. It copies one file at a
 * time, and only while nobody reads.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a file that has dropped blocks holds its node until they are made up.
 */
#ifndef RFS_FS_CLIENT_FILL_BACKFILL_H
#define RFS_FS_CLIENT_FILL_BACKFILL_H

#include "fs/client/fill/copy.h"

struct rfs_backfill {
    struct rfs_copier *copier;
    struct rfs_list files; /* the first is the one being made up */
    size_t count;
    uint64_t made_up;         /* extents */
    uint64_t delivered_bytes; /* the client's count at the last check; a change means readers */
    struct rfs_timer timer;
    enum {
        RFS_BACKFILL_WAITING,
        RFS_BACKFILL_OPENING,
        RFS_BACKFILL_COPYING,
        RFS_BACKFILL_FINISHED
    } state;
    struct rfs_opening opening;
    struct rfs_copy copy;
};

void rfs_backfill_init(struct rfs_backfill *backfill, struct rfs_copier *copier);
/* Gives up the blocks that are left, and ignores any that are added later. */
void rfs_backfill_finish(struct rfs_backfill *backfill);

void rfs_backfill_add(struct rfs_backfill *backfill, struct rfs_extent *extent, uint32_t blocks);

#endif
