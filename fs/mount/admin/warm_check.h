/* Finds the entry that a read of one file would use, and fetches no data. */
#ifndef RFS_FS_MOUNT_ADMIN_WARM_CHECK_H
#define RFS_FS_MOUNT_ADMIN_WARM_CHECK_H

#include "fs/client/file/open.h"
#include "fs/client/fill/warm_file.h"

/* It starts zeroed. */
struct rfs_warm_check {
    struct rfs_warm_file *file;
    struct rfs_timer start;
    struct rfs_opening opening;
    bool is_opening;
};

/* Sets the file's `entry`, to NULL if it can have none. Then runs its `done` without an error,
 * never inside this call. What the entry stores is exact once the cache has settled. */
void rfs_warm_check_start(struct rfs_warm_check *check, struct rfs_warm_file *file);
/* At any stage. No `done` follows. */
void rfs_warm_check_cancel(struct rfs_warm_check *check);

#endif
