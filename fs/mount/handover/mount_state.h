/* A mount as something that a process holds and can pass on: /dev/fuse and the shared memory. */
#ifndef RFS_FS_MOUNT_HANDOVER_MOUNT_STATE_H
#define RFS_FS_MOUNT_HANDOVER_MOUNT_STATE_H

#include "fs/mount/handover/handover.h"

struct rfs_estate {
    char mountpoint[PATH_MAX];
    int fds[RFS_ESTATE_FDS];
    struct rfs_inbox inbox; /* open exactly while the estate is held */
    struct rfs_meeting meeting;
    bool has_tmpfs;
    int tmpfs; /* that of resident files */
};

static inline bool rfs_estate_held(const struct rfs_estate *estate)
{
    return estate->inbox.shared != NULL;
}

/* Mounts on the estate's mount point. */
int rfs_estate_found(struct rfs_estate *estate, const struct rfs_mount_settings *settings,
                     struct rfs_error *error);
/* Takes the first descriptors of a note, and leaves the others in their places. On failure it
 * takes none. */
int rfs_estate_take(struct rfs_estate *estate, const struct rfs_note *note,
                    struct rfs_error *error);
void rfs_estate_put_in(const struct rfs_estate *estate, struct rfs_note *note);
/* Takes the descriptor of a TMPFS note. Does nothing with any other note. */
void rfs_estate_take_tmpfs(struct rfs_estate *estate, struct rfs_note *note);
/* Sends a TMPFS note on that connection, if there is a tmpfs. */
void rfs_estate_send_tmpfs(const struct rfs_estate *estate, int fd);
/* Lets go of it, if it is held, and leaves it mounted. */
void rfs_estate_release(struct rfs_estate *estate);

/* Whether the kernel has ended it, as after an unmount. */
bool rfs_estate_ended(const struct rfs_estate *estate);
/* Whether it is held, and is what its mount point shows. */
bool rfs_estate_in_place(const struct rfs_estate *estate);
/* Does nothing unless it is in place. */
void rfs_estate_unmount(const struct rfs_estate *estate);

/* Asks whoever answers at the meeting's path for its mount, and blocks for a few seconds at most.
 * The estate is not held afterwards if there was none on its mount point. *worker is a connection,
 * or -1. */
int rfs_estate_inherit(struct rfs_estate *estate, struct rfs_loop *loop,
                       const struct rfs_mount_settings *settings, int *worker,
                       struct rfs_error *error);
/* Answers a TAKE_OVER, and blocks likewise. Returns whether the heir now has the mount, with the
 * meeting's socket and the connection `worker`, which may be -1. */
bool rfs_estate_bequeath(struct rfs_estate *estate, const struct rfs_mount_settings *settings,
                         int heir, const struct rfs_note *request, int worker);

#endif
