/* Keeps a log that hangs, such as a full pipe or a stopped journal, from holding up the mount.
 *
 * A thread writes each line, and the caller of rfs_log waits a second for that. While a write takes
 * longer, later lines are queued, and those that do not fit are counted and dropped.
 */
#ifndef RFS_FS_MOUNT_SETUP_LOG_WRITER_H
#define RFS_FS_MOUNT_SETUP_LOG_WRITER_H

/* The child of a fork may log only if nothing was logged between this call and that fork. */
void rfs_log_writer_start(void);

#endif
