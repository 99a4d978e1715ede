/* The worker: the process that serves a mount. It gets the mount state from a supervisor, and may
 * leave it to another worker at any moment. supervisor/supervisor.h follows a restart step by step.
 *
 * Each folder includes only those below it in this list:
 *
 *     supervisor/  the process that holds the mount and starts workers
 *     admin/       a worker's control commands and metrics
 *     fuse/        answers the kernel's requests from fs/client
 *     recovery/    the state log, from which the next worker restores nodes and open files
 *     handover/    the descriptors, shared memory and messages that pass between the processes
 *     setup/       the command line, the mount point, and going into the background
 */
#ifndef RFS_FS_MOUNT_WORKER_H
#define RFS_FS_MOUNT_WORKER_H

#include "fs/mount/setup/settings.h"

/* The socket to the supervisor that started this process as its worker; or -1. */
int rfs_worker_inherited_socket(void);

/* Runs until the mount ends or another worker is to have it. */
int rfs_worker_run(const struct rfs_mount_settings *settings, struct rfs_error *error);

#endif
