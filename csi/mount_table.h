/* The kernel's mount table, which is the driver's only record of what is published.
 *
 * Threads: these wait for the node's own disk, but never for a FUSE mount. One thread makes all the
 *          changes, so that they happen in the order in which they were asked for.
 */
#ifndef RFS_CSI_MOUNT_TABLE_H
#define RFS_CSI_MOUNT_TABLE_H

#include "common/error.h"

#include <limits.h>

struct rfs_csi_mount {
    bool found;
    bool is_rdmafs;
    bool noexec;
    char device[24];
    char root[PATH_MAX]; /* the directory of the filesystem that it shows */
    char source[PATH_MAX];
};

/* Describes the topmost mount at a clean path, if there is one. */
int rfs_csi_mount_find(const char *path, struct rfs_csi_mount *mount, struct rfs_error *error);
/* Fills `mount` if a line of /proc/self/mountinfo is about `point`. Cuts the line up. */
void rfs_csi_mount_parse(char *line, const char *point, struct rfs_csi_mount *mount);

/* Makes `target`, and binds the open directory there. With `replaces`, an rdmafs mount that is
 * there comes off. */
int rfs_csi_bind(int directory, const char *target, bool noexec, bool replaces,
                 struct rfs_error *error);
/* Takes the rdmafs mounts off `target`, even if they are busy or dead, and removes it. */
int rfs_csi_unbind(const char *target, struct rfs_error *error);

#endif
