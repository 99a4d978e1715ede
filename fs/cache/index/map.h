/* Keeps a content's map of present blocks, and its digest, in step with the records on the disk.
 *
 * Threads: the loop's thread only. Each call queues a metadata operation.
 * Errors:  false means no memory.
 */
#ifndef RFS_FS_CACHE_INDEX_MAP_H
#define RFS_FS_CACHE_INDEX_MAP_H

#include "fs/cache/index/content.h"

/* Starts loading the map, unless it is loaded or on its way. */
void rfs_content_want_map(struct rfs_content *content);

/* Frees at least `bytes` from the content's end, then loads its map. */
bool rfs_content_load_map(struct rfs_content *content, uint64_t bytes);

/* Removes blocks from the map at once, and from their record soon. */
bool rfs_content_forget(struct rfs_content *content, uint64_t extent, uint32_t blocks);

/* Computes a complete content's digest from its records. The content then merges with any other
 * that has this digest, or is emptied if it was filed under a different one. */
bool rfs_content_compute_digest(struct rfs_content *content);

#endif
