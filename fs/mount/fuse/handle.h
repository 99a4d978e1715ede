/* The files and directories that the kernel has open. Each is recorded in the state log, so that it
 * stays open when another worker takes the mount.
 *
 * Threads: the loop's only.
 */
#ifndef RFS_FS_MOUNT_FUSE_HANDLE_H
#define RFS_FS_MOUNT_FUSE_HANDLE_H

#include "fs/mount/fuse/mount.h"

struct rfs_handle {
    struct rfs_table_entry entry; /* its key is the kernel's `fh` */
    struct rfs_file *file;        /* closed with the handle */
    struct rfs_listing *listing;  /* put with the handle */
    struct rfs_backing *backing;  /* passthrough.c's; shared by the file's handles */
    bool recorded;                /* in the state log */
};

/* `number` is that of the request that opens the handle, so it is unique. NULL without memory. */
struct rfs_handle *rfs_handle_create(struct rfs_mount *mount, uint64_t number);
/* The handle that a request names. If there is none, answers the kernel and returns NULL. */
struct rfs_handle *rfs_request_handle(fuse_req_t fuse, const struct fuse_file_info *information);
/* For a handle that the kernel has released or never had. Withdraws its record. */
void rfs_handle_destroy(struct rfs_mount *mount, struct rfs_handle *handle);
/* The operation for RELEASE and RELEASEDIR. */
void rfs_handle_release(fuse_req_t fuse, fuse_ino_t id, struct fuse_file_info *information);
/* Frees every handle, but keeps the records and backing ids for the next worker. An unmount needs
 * this too, because the kernel then releases nothing. */
void rfs_handles_destroy(struct rfs_mount *mount);

/* Call before the answer to an open. */
void rfs_handle_record(struct rfs_mount *mount, struct rfs_handle *handle);
/* Gives a directory stream the caller's reference to a listing, in place of any that it had. */
void rfs_handle_take_listing(struct rfs_mount *mount, struct rfs_handle *handle,
                             struct rfs_listing *listing);
/* Call while the state log is being rewritten. */
void rfs_handles_record_again(struct rfs_mount *mount);
/* Opens a handle that the last worker recorded. Returns 0 or -ENOMEM. */
int rfs_handle_restore(struct rfs_mount *mount, const struct rfs_handle_record *record);

#endif
