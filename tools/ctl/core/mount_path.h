/* Turns a path that the user gave into one from the mount's root, by which the mount's disk cache
 * knows a model in whichever container or bind mount it is seen.
 */
#ifndef RFS_TOOLS_CTL_CORE_MOUNT_PATH_H
#define RFS_TOOLS_CTL_CORE_MOUNT_PATH_H

#include "tools/ctl/core/ctl.h"

/* Finds the shortest start of `path` that is on its mount, even if the rest does not exist. Copies
 * it into the PATH_MAX bytes of `entrance`, and returns the rest; NULL if there is no such start.
 */
const char *rfs_ctl_find_entrance(const char *path, char *entrance);

/* Fills the PATH_MAX bytes of `name`. Symlinks on the mount keep their names, unless ".." follows
 * them. It is empty if the path enters no mount, or if the mount's rdmafs is too old to say. */
int rfs_ctl_name_on_mount(struct rfs_ctl *ctl, const char *path, char *name,
                          struct rfs_error *error);

#endif
