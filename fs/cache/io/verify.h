/* Reads whole contents back: at once when asked to, or while the cache is idle. */
#ifndef RFS_FS_CACHE_VERIFY_H
#define RFS_FS_CACHE_VERIFY_H

#include "fs/cache/state.h"

/* Sets cache->verifier. False without memory. */
bool rfs_verifier_create(struct rfs_cache *cache);
/* Once the cache is closing and no read is under way. Ends the checks that are left. */
void rfs_verifier_destroy(struct rfs_verifier *verifier);

/* Queues the content for idle time, if that is wanted, and it is complete and not yet verified. */
void rfs_verifier_consider(struct rfs_content *content);

/* Adds the content to a check. False without memory. */
bool rfs_verifier_add(struct rfs_content *content, struct rfs_cache_check *check);

#endif
