/* The directory that is mounted on, and the kernel's settings for the mount. */
#ifndef RFS_FS_MOUNT_MOUNTPOINT_H
#define RFS_FS_MOUNT_MOUNTPOINT_H

#include "common/error.h"

/* Checks that FUSE can mount on `given`, and stores its absolute path in PATH_MAX bytes.
 * An rdmafs mount whose daemon is gone is cleared away. */
int rfs_mountpoint_prepare(const char *given, char *path, struct rfs_error *error);

/* Raises the mount's read-ahead if sysfs lets us, and returns what it is, or 0 if that is not
 * known. Call it after INIT, which can only lower it. */
uint64_t rfs_mountpoint_set_read_ahead(const char *path, uint64_t bytes);

#endif
