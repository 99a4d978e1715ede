/* Finds the shard of a model that follows another: by the numbers in its name, or else through the
 * index beside it. Symlinks that stay inside the mount are followed. Failures are silent.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_SHARD_SEARCH_H
#define RFS_FS_CLIENT_PREFETCH_SHARD_SEARCH_H

#include "fs/client/names/node.h"

struct rfs_shard_search;

/* The search has ended. `name` is NULL if no shard follows. `file` is the callee's to put, and is
 * NULL if the name leads to no regular file. */
typedef void rfs_shard_found(void *context, const char *name, struct rfs_node *file);

/* The node whose name and directory place a file in its model. That is the file itself if its name
 * has numbers, and else the symlink to it that was read last, if any. Adds no reference. */
const struct rfs_node *rfs_shard_known_as(const struct rfs_node *file);

/* If it `wraps`, the first shard follows the last. Gives NULL if it is clear already that none
 * follows, or without memory. Otherwise `found` runs once, never inside this call. */
struct rfs_shard_search *rfs_shard_search_start(struct rfs_node *directory, const char *name,
                                                bool wraps, rfs_shard_found *found, void *context);
/* Ends a search whose `found` has not run. It never will. */
void rfs_shard_search_cancel(struct rfs_shard_search *search);

#endif
