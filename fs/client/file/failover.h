/* Moves a file to a source that is not proven, when no proven source is left. open.c decides when
 * to start that.
 *
 * The candidate must have the very bytes of every extent that was fetched so far. If it has, all
 * that any reader has seen belongs to the candidate's version too, and the candidate becomes the
 * file's origin. A file that the kernel has read by passthrough counts as read in full, so the
 * candidate's digest must equal that of the cached copy.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_FILE_FAILOVER_H
#define RFS_FS_CLIENT_FILE_FAILOVER_H

#include "fs/client/file/source.h"

/* Whether the source might become the origin. Unless the `origin_is_away`, only the origin's own
 * server qualifies, with a file that has merely had its ctime or device number changed. So when the
 * origin says that the file was replaced, no other replica overrules it. */
bool rfs_failover_possible(const struct rfs_source *source, bool origin_is_away);
/* Such a source that can be reached and compared now, or NULL. */
struct rfs_source *rfs_failover_candidate(const struct rfs_file *file, bool origin_is_away);

/* Sets file->failover until the failover has succeeded or failed, and then has the file reviewed.
 */
void rfs_failover_start(struct rfs_source *candidate);
/* Whether a failover has waited for its candidate's disk for RFS_SOURCE_DISK_TIMEOUT_US. It goes on
 * waiting, since the disk may recover. */
bool rfs_failover_stalled(const struct rfs_file *file);

#endif
