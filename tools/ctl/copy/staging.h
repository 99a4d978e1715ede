/* A copy's destination: its staging directory, and ways into it that follow no symlink. */
#ifndef RFS_TOOLS_CTL_COPY_STAGING_H
#define RFS_TOOLS_CTL_COPY_STAGING_H

#include "common/error.h"
#include "common/reserved.h"

#include <fcntl.h>

#define RFS_DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

/* Makes or opens the private directory `name` in `directory`, and locks it for as long as it is
 * open. `shown` is the path of `directory`, and `command` names the lock's other users. Returns
 * the descriptor, or -errno: -EBUSY if it is locked. */
int rfs_staging_open(int directory, const char *shown, const char *name, const char *command,
                     struct rfs_error *error);

/* These open the directory at `path` below `root`, and the one that holds `path`. No name from a
 * server may lead through a symlink, so they follow none. They return -1 and set errno, like open.
 */
int rfs_open_directory_below(int root, const char *path);
int rfs_open_parent_below(int root, const char *path);

const char *rfs_last_component(const char *path);

#endif
