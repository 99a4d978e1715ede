/* Kills a worker that is stopped or stuck, and gives up on one that cannot finish dying.
 *
 * The worker is sent PINGs. It need not know that message: the socket tells whether its loop has
 * read it. While it has not, or while one reply stays with the repliers, stall.h judges its
 * threads. An idle mount is checked every few seconds, and the kernel's next request ends that
 * pause with a SIGIO. Threads: the supervisor's only one.
 */
#ifndef RFS_FS_MOUNT_SUPERVISOR_WATCHDOG_H
#define RFS_FS_MOUNT_SUPERVISOR_WATCHDOG_H

#include "common/event/loop.h"

struct rfs_supervisor;

struct rfs_watchdog {
    struct rfs_timer timer;
    bool awaits_signal;    /* the kernel signals each request */
    uint64_t oldest_reply; /* as at the last check */
};

/* Checks soon. Call it on SIGIO, and when a worker comes or is told to go. */
void rfs_watchdog_wake(struct rfs_supervisor *supervisor);
/* Until the next rfs_watchdog_wake, it leaves the worker and /dev/fuse alone. */
void rfs_watchdog_stop(struct rfs_supervisor *supervisor);

#endif
