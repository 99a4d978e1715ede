/* The control commands for the disk cache and for warming; docs/cache.md describes them. The
 * context is the mount. */
#ifndef RFS_FS_MOUNT_ADMIN_CACHE_COMMANDS_H
#define RFS_FS_MOUNT_ADMIN_CACHE_COMMANDS_H

#include "common/admin/control.h"

typedef void rfs_mount_command(void *context, struct rfs_control_call *call, json_t *request);

rfs_mount_command rfs_command_warm_add;
rfs_mount_command rfs_command_warm;
rfs_mount_command rfs_command_warm_check;
rfs_mount_command rfs_command_cache_claim;
rfs_mount_command rfs_command_cache_list;
rfs_mount_command rfs_command_cache_evict;
rfs_mount_command rfs_command_cache_unpin;
rfs_mount_command rfs_command_cache_verify;

#endif
