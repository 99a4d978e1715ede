/* A mount's control socket and metrics. Threads: the loop's only. */
#ifndef RFS_FS_MOUNT_ADMIN_ADMIN_H
#define RFS_FS_MOUNT_ADMIN_ADMIN_H

#include "fs/mount/fuse/mount.h"

/* commands.c; the context is the mount. */
extern const struct rfs_control_command rfs_mount_commands[];
json_t *rfs_mount_stats(struct rfs_mount *mount);

/* metrics.c. Starts the exporter, if the settings ask for one. */
int rfs_mount_start_metrics(struct rfs_mount *mount, struct rfs_error *error);

#endif
