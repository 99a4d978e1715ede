/* Threads for the calls that ask a FUSE mount. Each mount has a lane of its own, so one that hangs
 * takes a bounded number of threads and holds up no other.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_CSI_LANES_H
#define RFS_CSI_LANES_H

#include "common/error.h"
#include "common/event/workqueue.h"

struct rfs_csi_lanes {
    struct rfs_loop *loop;
    struct rfs_list all;
};

/* Makes the lane of that name when it is first used. After 0, the work's `done` must call
 * rfs_csi_lane_leave. */
int rfs_csi_lane_submit(struct rfs_csi_lanes *lanes, const char *name, struct rfs_work *work,
                        struct rfs_error *error);
/* Does nothing for work that ran elsewhere. */
void rfs_csi_lane_leave(struct rfs_csi_lanes *lanes, const struct rfs_work *work);

#endif
