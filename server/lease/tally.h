/* Bytes by label, such as a model's or a host's, for a bounded number of labels.
 *
 * A label keeps its row, and so its count, until it has been idle for RFS_TALLY_IDLE_US and another
 * needs the room. What finds no room counts as "other".
 *
 * A zeroed tally is ready. Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_LEASE_TALLY_H
#define RFS_SERVER_LEASE_TALLY_H

#include "common/clock.h"
#include "server/backend/label.h"

#define RFS_TALLY_ROWS 64
#define RFS_TALLY_IDLE_US (300 * RFS_SECOND)

struct rfs_tally {
    struct rfs_tally_row {
        struct rfs_label label;
        uint64_t bytes;
        uint64_t used_us;
    } rows[RFS_TALLY_ROWS];
    size_t count;
    struct rfs_tally_row other; /* its label is empty */
};

void rfs_tally_add(struct rfs_tally *tally, const struct rfs_label *label, uint64_t bytes,
                   uint64_t now_us);

#endif
