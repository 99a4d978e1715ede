/* Finds and opens the shard that follows a file, and tells its prefetcher who is coming.
 *
 * This is a guess: failures are silent, and the next shard is closed again within seconds.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_SUCCESSOR_H
#define RFS_FS_CLIENT_PREFETCH_SUCCESSOR_H

#include "fs/client/prefetch/prefetch.h"

void rfs_successor_start(struct rfs_file *file, const struct rfs_loader *loader);
/* Ends them all, for a client that is stopping and has no documents. */
void rfs_successors_stop(struct rfs_models *models);

#endif
