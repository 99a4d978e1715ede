/* How a supervisor gets its mount, by mounting or by a takeover, and how it gives the mount up.
 *
 * Threads: the supervisor's only one.
 */
#ifndef RFS_FS_MOUNT_SUPERVISOR_OWNERSHIP_H
#define RFS_FS_MOUNT_SUPERVISOR_OWNERSHIP_H

#include "fs/mount/supervisor/supervisor.h"

/* Claims the mount point, or finds the process to take it over from. With role=supervisor, the
 * takeover happens at once. */
int rfs_ownership_start(struct rfs_supervisor *supervisor, struct rfs_error *error);
/* Takes the mount over, or else mounts, unless the mount state is held already. Call it once a
 * worker is ready, so that a worker that cannot start disturbs nothing. */
int rfs_ownership_obtain(struct rfs_supervisor *supervisor, struct rfs_error *error);
/* Reports readiness to systemd and to the command in the foreground, the first time only. */
void rfs_ownership_announce(struct rfs_supervisor *supervisor);

/* Answers a TAKE_OVER. If `new_owner` accepts the mount, this supervisor begins to end. */
void rfs_ownership_hand_over(struct rfs_supervisor *supervisor, struct rfs_child *new_owner,
                             const struct rfs_handover_msg *msg);
/* Unmounts. The supervisor ends once its workers have. `error` may be NULL. */
void rfs_ownership_end(struct rfs_supervisor *supervisor, const struct rfs_error *error);

#endif
