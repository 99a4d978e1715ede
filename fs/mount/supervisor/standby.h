/* Reads the kernel's requests while a mount has no worker.
 *
 * It stores them in the inflight table for the next worker. It fails those whose caller has been
 * killed, and after `timeout_us` fails the rest. Threads: the supervisor's only one.
 */
#ifndef RFS_FS_MOUNT_SUPERVISOR_STANDBY_H
#define RFS_FS_MOUNT_SUPERVISOR_STANDBY_H

#include "common/event/loop.h"
#include "fs/mount/handover/callers.h"

struct rfs_standby {
    /* The owner sets these. */
    struct rfs_loop *loop;
    struct rfs_inflight *inflight;
    uint64_t timeout_us;
    void (*unmounted)(struct rfs_standby *standby);

    struct rfs_callers callers;
    struct rfs_timer poll;
    uint64_t since_us; /* 0 while it is stopped */
    bool recovered;
    bool logged_timeout;
};

/* Starting a running standby, or stopping a stopped one, does nothing. */
void rfs_standby_start(struct rfs_standby *standby);
void rfs_standby_stop(struct rfs_standby *standby);

/* Call again and again while a worker has the mount state, but may be unable to end requests. It
 * changes nothing in the inflight table. It fails the requests there whose caller is ending, and
 * once the worker has been silent for the timeout, all requests. */
void rfs_standby_assist(struct rfs_standby *standby, uint64_t silent_us);

#endif
