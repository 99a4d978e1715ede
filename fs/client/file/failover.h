/* Moves a file to a replica whose digest is not known to be the same.
 *
 * The replica must have the very bytes of every extent that was fetched so far. Then all that any
 * reader has seen is the replica's version, and the file becomes that version. A file that was
 * passed through counts as read in full, and only the digest of its cached copy shows that.
 */
#ifndef RFS_FS_CLIENT_FILE_FAILOVER_H
#define RFS_FS_CLIENT_FILE_FAILOVER_H

#include "fs/client/file/file.h"

/* Whether the source might take over. Unless the `origin_is_away`, only the origin's own server
 * qualifies, with a file that has merely had its ctime or device number changed: an origin that
 * says that the file was replaced is believed. */
bool rfs_failover_possible(const struct rfs_source *source, bool origin_is_away);
/* Such a source that can be reached and compared now, or NULL. */
struct rfs_source *rfs_failover_candidate(const struct rfs_file *file, bool origin_is_away);

/* Sets file->failover until it ends, and then has the file reviewed. */
void rfs_failover_start(struct rfs_source *candidate);
/* Ends the failover, if it is this source's. */
void rfs_failover_forget_source(struct rfs_source *source);

#endif
