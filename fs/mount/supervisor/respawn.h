/* How one worker follows another: after a crash, for an upgrade, or because it has connected.
 *
 * Threads: the supervisor's only one.
 */
#ifndef RFS_FS_MOUNT_SUPERVISOR_RESPAWN_H
#define RFS_FS_MOUNT_SUPERVISOR_RESPAWN_H

#include "fs/mount/supervisor/supervisor.h"

void rfs_respawn_init(struct rfs_supervisor *supervisor);
void rfs_respawn_finish(struct rfs_supervisor *supervisor);

/* Takes the next step towards a serving worker, and runs the standby while there is none. */
void rfs_respawn_reconcile(struct rfs_supervisor *supervisor);
/* Starts the installed program as the candidate. Takes `caller`, a control connection or -1. */
void rfs_respawn_upgrade(struct rfs_supervisor *supervisor, int caller);

/* The events of struct rfs_children. */
void rfs_respawn_handle_msg(struct rfs_supervisor *supervisor, struct rfs_child *child,
                            struct rfs_handover_msg *msg);
void rfs_respawn_overdue(struct rfs_supervisor *supervisor, struct rfs_child *child);
void rfs_respawn_gone(struct rfs_supervisor *supervisor, struct rfs_child *child);

#endif
