/* Decides whether a file's name still leads to the file's content.
 *
 * A look-up keeps the node of a file that it finds on another replica, or with another ctime, and
 * notes that copy as the node's `named`. So a failover or a chmod costs the kernel neither its
 * inode nor its pages. The next open must then compare the copy with the file, before the kernel
 * may use those pages again.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_FILE_NAMED_COPY_H
#define RFS_FS_CLIENT_FILE_NAMED_COPY_H

#include "fs/client/file/source.h"

/* Takes the next step for a file whose opens wait. Returns -EAGAIN if it is to be called again, and
 * -ESTALE if the name needs a new node. Returns 0 if there is no named copy, if that has become the
 * origin, or if its server is down or hangs and a new node would be no better. `is_served` says
 * that a proven source has the file open, and `arrived_us` is that of the oldest open. */
int rfs_named_copy_check(struct rfs_file *file, bool is_served, uint64_t arrived_us);
/* No open waits any longer. */
void rfs_named_copy_abandon(struct rfs_file *file);
/* Makes a source that matches the file's origin, and the only source on its replica. */
void rfs_named_copy_adopt(struct rfs_source *source);

#endif
