/* Fills that were dropped because the disk was behind. They are made up, one file at a time, while
 * nobody reads. A file that is owed something holds its node.
 */
#ifndef RFS_FS_CLIENT_FILL_BACKFILL_H
#define RFS_FS_CLIENT_FILL_BACKFILL_H

#include "fs/client/fill/copy.h"

struct rfs_debts {
    struct rfs_list files; /* the first is the one being made up */
    size_t count;
    uint64_t made_up;         /* extents */
    uint64_t delivered_bytes; /* the client's, at the last look */
    struct rfs_timer timer;
    enum { RFS_DEBTS_WAITING, RFS_DEBTS_OPENING, RFS_DEBTS_COPYING, RFS_DEBTS_FINISHED } state;
    struct rfs_opening opening;
    struct rfs_copy copy;
};

void rfs_debts_init(struct rfs_debts *debts);
/* Forgives what is left, and whatever is added later. */
void rfs_debts_finish(struct rfs_debts *debts);

void rfs_debts_add(struct rfs_debts *debts, struct rfs_extent *extent, uint32_t blocks);

#endif
