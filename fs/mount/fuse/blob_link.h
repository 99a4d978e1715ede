/* The links of a Hugging Face hub snapshot, which a mount with `follow_blobs` shows as files. Such
 * a link is below REPOSITORY/snapshots/REVISION, and leads straight to REPOSITORY/blobs/NAME. So
 * following it shows nothing of another repository.
 *
 * Threads: the loop's only.
 */
#ifndef RFS_FS_MOUNT_FUSE_BLOB_LINK_H
#define RFS_FS_MOUNT_FUSE_BLOB_LINK_H

#include "fs/client/names/path.h"

/* Whether a symlink in `directory` with that target has this form. */
bool rfs_is_blob_link(const struct rfs_node *directory, const char *target);

/* Whether the regular file at which the walk of such a link has ended may be shown in its place. */
bool rfs_blob_may_replace(const struct rfs_node *link, const struct rfs_path_walk *walk,
                          const struct rfs_node *blob);

#endif
