/* The trial of a worker that is to replace one that still serves. */
#ifndef RFS_FS_MOUNT_TRIAL_H
#define RFS_FS_MOUNT_TRIAL_H

#include "fs/mount/fuse/mount.h"

/* Checks that this worker could serve as well as that one, and turns the loop meanwhile. `control`
 * is where that one's control socket would be if its options were the same; it may be empty.
 * `cache_is_ours` is set if no other mount can have cache_dir. */
int rfs_trial_run(struct rfs_mount *mount, const char *control, bool *cache_is_ours,
                  struct rfs_error *error);

#endif
