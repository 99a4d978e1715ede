/* Reads the extents of a local directory's files, and makes sure that they belong to the version.
 *
 * An extent whose hash is known is compared with that. Any other needs a look at the file's times
 * after it was read. On a network filesystem that is a round trip, so one look serves all the
 * extents that were read before it. A file on FUSE is read in runs (runs.h).
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_BACKEND_LOCAL_READ_H
#define RFS_SERVER_BACKEND_LOCAL_READ_H

#include "server/backend/local_file.h"

/* These are as in struct rfs_backend. */
int rfs_local_read(struct rfs_extent_read *read);
void rfs_local_read_hurry(struct rfs_extent_read *read);
bool rfs_local_read_reuse(struct rfs_version *version, const struct rfs_extent_read *earlier);

#endif
