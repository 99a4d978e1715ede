/* Moves the daemon to the background, while the command that started it waits for the outcome. */
#ifndef RFS_FS_MOUNT_SETUP_BACKGROUND_H
#define RFS_FS_MOUNT_SETUP_BACKGROUND_H

#include "common/error.h"

/* Call before any thread starts. Only the daemon returns, with a descriptor for `ready`. The
 * parent exits: with 0 once the daemon is ready, or else with the daemon's own status. */
int rfs_background_fork(struct rfs_error *error);

/* Lets go of the terminal and the working directory, and logs to syslog from then on. */
void rfs_background_detach(void);
/* Whether this process, or the one that started it, has detached. */
bool rfs_background_is_detached(void);
/* Detaches, and releases the parent. */
void rfs_background_ready(int fd);

#endif
