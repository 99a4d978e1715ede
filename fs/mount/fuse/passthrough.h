/* FUSE passthrough: the kernel reads a complete, verified file by itself, from a backing file.
 * That is a resident file if possible, or else the file's entry in the disk cache.
 *
 * The kernel fails an open whose backing file differs from that of the inode's other opens. So the
 * first open decides for all that overlap it, and its choice holds until the last is released.
 *
 * This file speaks to the kernel directly, because libfuse has no passthrough before 3.17.
 * Threads: the loop's only.
 */
#ifndef RFS_FS_MOUNT_FUSE_PASSTHROUGH_H
#define RFS_FS_MOUNT_FUSE_PASSTHROUGH_H

#include "fs/mount/fuse/handle.h"
#include "fs/mount/fuse/request.h"

/* An open whose kind is being decided. It starts zeroed but for the first three fields. */
struct rfs_open_choice {
    struct rfs_request *request;
    struct rfs_handle *handle;
    /* Runs once, perhaps inside rfs_passthrough_choose. After 0, `reply` is filled in. */
    void (*done)(struct rfs_open_choice *choice, int result);

    /* The kernel's struct fuse_open_out, which older headers have without the backing id. */
    struct rfs_open_reply {
        uint64_t handle;
        uint32_t flags;
        int32_t backing_id;
    } reply;
    struct rfs_list in_backing;
};

/* Adds the request for passthrough to libfuse's answer to INIT, if the mount has a use for it. */
void rfs_passthrough_negotiate(const struct rfs_mount *mount, struct fuse_init_out *reply);
/* Once INIT is answered: finds out whether passthrough works, and enables it for cached and
 * resident files, or gives them the reason why not. */
void rfs_passthrough_start(struct rfs_mount *mount);

void rfs_passthrough_choose(struct rfs_open_choice *choice);
/* If the open waits for a landing, it and the others that do are decided without a resident file.
 * Their `done` may run inside this call. */
void rfs_passthrough_stop_waiting(struct rfs_open_choice *choice);
/* Its `done` never runs. */
void rfs_passthrough_cancel(struct rfs_open_choice *choice);

/* The kernel's name for the file that a handle is passed through to; 0 if it is not. */
int rfs_passthrough_id(const struct rfs_handle *handle);
bool rfs_passthrough_is_resident(const struct rfs_handle *handle);
/* For a handle that an earlier worker opened, with that id. Returns 0 or -ENOMEM. */
int rfs_passthrough_restore(struct rfs_mount *mount, struct rfs_handle *handle, int id,
                            bool resident);
/* Call once every handle is restored. Closes the ids that the last worker opened but did not live
 * to record. */
void rfs_passthrough_close_unrecorded(struct rfs_mount *mount);

/* The kernel has released the handle, or never had it. Closes the id if no other handle has it. */
void rfs_passthrough_release(struct rfs_handle *handle);
/* For any handle, as it is freed. The id stays open, for the next worker. */
void rfs_passthrough_leave(struct rfs_handle *handle);

#endif
