/* The kernel's mount table.
 *
 * Threads: these wait for the node's own disk, but never for a FUSE mount. One thread makes all the
 *          changes, so that they happen in the order in which they were asked for.
 */
#ifndef RFS_CSI_MOUNT_TABLE_H
#define RFS_CSI_MOUNT_TABLE_H

#include "common/error.h"

struct rfs_csi_mount {
    bool found;
    bool is_rdmafs;
    char device[24];
};

/* Describes the topmost mount at a clean path, if there is one. */
int rfs_csi_mount_find(const char *path, struct rfs_csi_mount *mount, struct rfs_error *error);
/* Fills `mount` from a line of /proc/self/mountinfo, which it cuts up. Returns the mount point, or
 * NULL for a malformed line. */
const char *rfs_csi_mount_parse(char *line, struct rfs_csi_mount *mount);
/* Fails with ENOTSUP if a volume with that id is mounted anywhere. */
int rfs_csi_check_unpublished(const char *id, struct rfs_error *error);

/* Makes `target`, and binds the open directory there. With `replaces`, an rdmafs mount that is
 * there comes off. */
int rfs_csi_bind(int directory, const char *target, bool noexec, bool replaces,
                 struct rfs_error *error);
/* Takes the rdmafs mounts off `target`, even if they are busy or dead, and removes it and its
 * record. Leaves a mount alone whose record has another id. */
int rfs_csi_unbind(const char *id, const char *target, struct rfs_error *error);

#endif
