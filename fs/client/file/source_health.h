/* Judges whether a source can be read now, and how slow it is.
 *
 * A source that fails rests for a while, and the other proven sources serve its extents. So they do
 * while its disk is slow. If there are none, see comparison.h. A relay that says that it waits for
 * its origin is not slow (fs/client/names/delay.h).
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_FILE_SOURCE_HEALTH_H
#define RFS_FS_CLIENT_FILE_SOURCE_HEALTH_H

#include "fs/client/file/source.h"
#include "fs/client/names/delay.h"

#define RFS_REST_WHEN_BUSY_US (20 * RFS_MILLISECOND)

/* Follows the answers to a source's leases. */
extern const struct rfs_remote_file_ops rfs_source_lease_ops;

/* Whether it is open, has a path for data and is not resting. */
bool rfs_source_reachable(const struct rfs_source *source);
/* How slow its disk is: to open the file while it is being asked to, and otherwise to read it. */
enum rfs_delay rfs_source_delay(const struct rfs_source *source);
/* The same, for someone who waits for the source. It has the replica probed if the open is late. */
enum rfs_delay rfs_source_check_delay(struct rfs_source *source);
/* How slow a replica would be to open the file and read it, as far as its probes show. */
enum rfs_delay rfs_file_delay_on(const struct rfs_file *file, struct rfs_replica *replica);

#endif
