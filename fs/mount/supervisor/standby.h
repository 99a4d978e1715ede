/* Looks after a mount's readers while it has no worker.
 *
 * It takes their requests into the inbox, for the next worker. It ends those whose caller has been
 * killed, and after `timeout` fails the rest. Threads: the supervisor's only one.
 */
#ifndef RFS_FS_MOUNT_SUPERVISOR_STANDBY_H
#define RFS_FS_MOUNT_SUPERVISOR_STANDBY_H

#include "common/event/loop.h"
#include "fs/mount/handover/inflight.h"

struct rfs_caretaker {
    /* The owner sets these. */
    struct rfs_loop *loop;
    struct rfs_inbox *inbox;
    uint64_t timeout_us;
    void (*unmounted)(struct rfs_caretaker *caretaker);

    struct rfs_timer round;
    uint64_t since_us; /* 0 while it is stopped */
    bool recovered;
    bool complained;
};

/* Each does nothing if it is so already. */
void rfs_caretaker_start(struct rfs_caretaker *caretaker);
void rfs_caretaker_stop(struct rfs_caretaker *caretaker);

#endif
