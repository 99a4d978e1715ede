/* Finds the running exports whose disks hang or fail, so that a reload can do without them.
 *
 * Threads: the loop's thread only. An export has one health check at a time, as a job on its disk.
 */
#ifndef RFS_SERVER_BACKEND_HEALTH_CHECK_H
#define RFS_SERVER_BACKEND_HEALTH_CHECK_H

#include "server/backend/exports.h"

/* One on a disk that is known to hang has timed out from the start. */
void rfs_health_checks_start(const struct rfs_exports *running);
/* Whether each has been answered, or has timed out. */
bool rfs_health_checks_are_over(const struct rfs_exports *running);
/* Once they are over: gets the exports that are unhealthy, and logs why. Free them after a failure
 * too. */
int rfs_health_checks_get_unhealthy(const struct rfs_exports *running,
                                    struct rfs_exports *unhealthy, struct rfs_error *error);

#endif
