/* Finds out whether a source that is not proven may become a file's origin, and makes it so.
 * open.c, named_copy.c and model_failover.c decide when.
 *
 * The source must have the very bytes of every extent that was fetched so far. If it has, all that
 * any reader has seen belongs to its version too. It must also show the file's digest, if that is
 * known, and that of a cached copy which the kernel has read by passthrough. A source that someone
 * is writing to proves nothing.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_FILE_COMPARISON_H
#define RFS_FS_CLIENT_FILE_COMPARISON_H

#include "fs/client/file/source.h"

/* Whether nothing that is known so far rules the source out. On the origin's own server the file
 * must be the same inode with the same mtime: only its ctime or device number may have changed. */
bool rfs_source_may_match(const struct rfs_source *source);
/* Whether it has passed all the tests at this moment. A further fetch may change that. */
bool rfs_source_matches(const struct rfs_source *source);

/* Compares what is left to compare, unless the file has a comparison already or the source cannot
 * be compared now. Sets file->comparison until it ends, and then has the file reviewed. */
void rfs_comparison_start(struct rfs_source *source);
/* These two need a comparison that is under way. One whose disk hangs never ends by itself. */
struct rfs_source *rfs_comparison_source(const struct rfs_file *file);
void rfs_comparison_cancel(struct rfs_file *file);

/* The source must match. */
void rfs_file_change_origin(struct rfs_source *source);

#endif
