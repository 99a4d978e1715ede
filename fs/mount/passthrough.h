/* FUSE passthrough: the kernel reads a complete, verified file straight from the disk cache.
 *
 * The kernel fails an open that differs in this from the inode's other opens. So the first open
 * decides for all that overlap it, and the file is not evicted until the last of them is released.
 */
#ifndef RFS_FS_MOUNT_PASSTHROUGH_H
#define RFS_FS_MOUNT_PASSTHROUGH_H

#include "fs/mount/request.h"

/* An open whose kind is being decided. */
struct rfs_open_choice {
    fuse_req_t fuse;
    struct fuse_file_info *information;
    /* Runs once, perhaps inside rfs_passthrough_choose. After 0, `information` is filled in. */
    void (*done)(struct rfs_open_choice *choice, int result);
    struct rfs_list in_backing;
};

/* At INIT: asks for passthrough, or tells the cache's stats why not. */
void rfs_passthrough_negotiate(struct rfs_mount *mount, struct fuse_conn_info *connection);

void rfs_passthrough_choose(struct rfs_open_choice *choice, struct rfs_handle *handle);
/* Its `done` never runs. */
void rfs_passthrough_cancel(struct rfs_open_choice *choice);

/* The kernel's name for the file that a handle is passed through to; 0 if it is not. */
int rfs_passthrough_id(const struct rfs_handle *handle);
/* For a handle that an earlier worker opened, with that id. -ENOTSUP if this build cannot. */
int rfs_passthrough_restore(struct rfs_mount *mount, struct rfs_handle *handle, int id);

/* For any handle, as it is destroyed. */
void rfs_passthrough_leave(struct rfs_handle *handle);
/* Gives back to the kernel what is no longer used, which libfuse does only through a request.
 * With NULL, at the end, it only frees memory. */
void rfs_passthrough_sweep(struct rfs_mount *mount, fuse_req_t fuse);

#endif
