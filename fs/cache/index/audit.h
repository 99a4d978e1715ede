/* Compares the index with the directory, in the background, once after the cache opens.
 *
 * A crash or another program may have left files without a record, records without files, and wrong
 * sizes. None of that can give wrong bytes, but it would break the limit.
 */
#ifndef RFS_FS_CACHE_INDEX_AUDIT_H
#define RFS_FS_CACHE_INDEX_AUDIT_H

#include "fs/cache/index/content.h"

/* The audit ends by itself, early if the disk is closing. False without memory. */
bool rfs_audit_start(struct rfs_cache_index *index);

#endif
