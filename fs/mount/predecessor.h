/* What a worker on trial learns about the one that still serves, from that one's `stats`.
 *
 * Threads: the loop's only.
 */
#ifndef RFS_FS_MOUNT_PREDECESSOR_H
#define RFS_FS_MOUNT_PREDECESSOR_H

#include "fs/mount/setup/settings.h"

/* Returns its stats, or NULL if they do not come within a second. Its control socket is the one
 * that the mount names, or else `control`, which may be empty. The other functions take NULL too.
 */
json_t *rfs_predecessor_stats(const char *mountpoint, const char *control);

/* Logs each option that it has set, and that `settings` were not given. */
void rfs_predecessor_warn_of_dropped_options(const json_t *stats,
                                             const struct rfs_mount_settings *settings);
/* Whether it reaches no server, although it has the same servers and connects in the same way. */
bool rfs_predecessor_shares_outage(const json_t *stats, const struct rfs_mount_settings *settings);
/* False if that is certainly not its cache directory. */
bool rfs_predecessor_may_hold_cache(const json_t *stats, const char *cache_dir);

#endif
