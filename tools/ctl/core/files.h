/* Writes and removes local files. Any thread may call. */
#ifndef RFS_TOOLS_CTL_CORE_FILES_H
#define RFS_TOOLS_CTL_CORE_FILES_H

#include "common/error.h"

/* Returns 0 or -errno. */
int rfs_write_all(int fd, const void *bytes, size_t length);

/* If `name` is a directory, lets its owner list and change it. Follows no final symlink. */
void rfs_allow_writing(int directory, const char *name);

/* Removes whatever is at `name`, with all that is under it. Follows no symlink from there on, and
 * fails at a mount point. `directory` may be AT_FDCWD. */
int rfs_remove_tree(int directory, const char *name, struct rfs_error *error);

#endif
