/* What the driver asks of a store's mount.
 *
 * Threads: each call may wait for as long as the mount does, so only the store's own threads
 *          (lanes.h) may make it.
 */
#ifndef RFS_CSI_STORE_H
#define RFS_CSI_STORE_H

#include "csi/volume.h"

#include <sys/statvfs.h>

struct rfs_csi_resolution {
    char path[PATH_MAX]; /* clean */
    bool has_alias;      /* a link on the way was not a published model's */
};

/* Opens the directory at resolution->path in the volume's store, and leaves its path without
 * symlinks there. Looks at no path that the namespace may not mount. Returns the descriptor. */
int rfs_csi_store_open(const struct rfs_csi_volume *volume, struct rfs_csi_resolution *resolution,
                       struct rfs_error *error);

/* Tries a published volume. Fails with ENOTCONN or ESTALE exactly if that bind has lost its mount
 * or its directory. With `space` it looks closer, and asks a server for that too. */
int rfs_csi_store_probe_bind(const char *target, struct statvfs *space, struct rfs_error *error);

#endif
