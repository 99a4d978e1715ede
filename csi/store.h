/* What the driver asks of a store's mount.
 *
 * Threads: each call may wait for as long as the mount does, so only the store's own threads
 *          (lanes.h) may make it.
 */
#ifndef RFS_CSI_STORE_H
#define RFS_CSI_STORE_H

#include "csi/volume.h"

#include <sys/statvfs.h>

/* Opens the directory at a clean `path` of the volume's store, and leaves its path without symlinks
 * in those PATH_MAX bytes. Looks at no path that the namespace may not mount. Returns the
 * descriptor, with `is_down` set if the mount reaches no server and only remembers the path. */
int rfs_csi_store_open(const struct rfs_csi_volume *volume, char *path, bool *is_down,
                       struct rfs_error *error);

/* Tries a published volume. Fails with ENOTCONN or ESTALE exactly if that bind has lost its mount
 * or its directory. With `space` it looks closer, and asks a server for that too. */
int rfs_csi_store_probe_bind(const char *target, struct statvfs *space, struct rfs_error *error);

#endif
