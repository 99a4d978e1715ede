/* A mount as something that a process holds and can pass on: /dev/fuse and the shared memory. */
#ifndef RFS_FS_MOUNT_HANDOVER_MOUNT_STATE_H
#define RFS_FS_MOUNT_HANDOVER_MOUNT_STATE_H

#include "fs/mount/handover/worker_process.h"

struct rfs_mount_state {
    char mountpoint[PATH_MAX];
    int fds[RFS_MOUNT_STATE_FDS];
    struct rfs_inflight inflight; /* open exactly while the mount state is held */
    struct rfs_handover_socket handover_socket;
    bool has_tmpfs;
    int tmpfs; /* that of resident files */
};

static inline bool rfs_mount_state_is_held(const struct rfs_mount_state *state)
{
    return state->inflight.shared != NULL;
}

/* Mounts on the mount state's mount point. */
int rfs_mount_state_create(struct rfs_mount_state *state, const struct rfs_mount_settings *settings,
                           struct rfs_error *error);
/* Takes the first descriptors of a message, and leaves the others in their places. On failure it
 * takes none. */
int rfs_mount_state_receive(struct rfs_mount_state *state, const struct rfs_handover_msg *msg,
                            struct rfs_error *error);
void rfs_mount_state_attach(const struct rfs_mount_state *state, struct rfs_handover_msg *msg);
/* Takes the descriptor of a TMPFS message. Does nothing with any other message. */
void rfs_mount_state_receive_tmpfs(struct rfs_mount_state *state, struct rfs_handover_msg *msg);
/* Sends a TMPFS message on that connection, if there is a tmpfs. */
void rfs_mount_state_send_tmpfs(const struct rfs_mount_state *state, int fd);
/* Closes this process's descriptors, if it holds the mount state, and does not unmount. */
void rfs_mount_state_release(struct rfs_mount_state *state);

/* Whether the kernel has ended the mount, as after an unmount. */
bool rfs_mount_state_ended(const struct rfs_mount_state *state);
/* Whether the mount state is held, and its mount is the one on the mount point. */
bool rfs_mount_state_is_mounted(const struct rfs_mount_state *state);
/* Does nothing unless rfs_mount_state_is_mounted. */
void rfs_mount_state_unmount(const struct rfs_mount_state *state);

/* Asks whoever answers at the handover socket's path for its mount, and blocks for a few seconds at
 * most. The mount state is not held afterwards if there was none on its mount point. *worker is a
 * connection, or -1, and *process is set if the old owner knew it. */
int rfs_mount_state_inherit(struct rfs_mount_state *state, struct rfs_loop *loop,
                            const struct rfs_mount_settings *settings, int *worker,
                            struct rfs_worker_process *process, struct rfs_error *error);
/* Answers a TAKE_OVER, and blocks likewise. Returns whether the new owner now has the mount, with
 * the listening socket and the connection `worker`, which may be -1, and its `process`. */
bool rfs_mount_state_hand_over(struct rfs_mount_state *state,
                               const struct rfs_mount_settings *settings, int new_owner,
                               const struct rfs_handover_msg *request, int worker,
                               const struct rfs_worker_process *process);

/* Gives the kernel the value of a read_ahead option. If that is RFS_OPTION_UNSET, a new mount gets
 * its worker's or the default, and any other keeps what it has. Call it after INIT. */
void rfs_mount_state_set_read_ahead(struct rfs_mount_state *state, uint64_t option, bool is_new);

#endif
