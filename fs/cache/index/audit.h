/* Compares the catalog with the directory, in the background, once after the cache opens.
 *
 * A crash or a stranger may have left files without a record, records without files, and wrong
 * sizes. None of that can give wrong bytes, but it would break the limit.
 */
#ifndef RFS_FS_CACHE_AUDIT_H
#define RFS_FS_CACHE_AUDIT_H

#include "fs/cache/state.h"

/* Ends by itself, early if the cache closes. False without memory. */
bool rfs_audit_start(struct rfs_cache *cache);

#endif
