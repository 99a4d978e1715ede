/* Reads whole contents back: at once when asked to, or while the cache is idle.
 *
 * Threads:  the loop's thread only.
 * Lifetime: the verifier borrows the reader. It sets each content's `stamp` and `verify_queued`.
 */
#ifndef RFS_FS_CACHE_IO_VERIFY_H
#define RFS_FS_CACHE_IO_VERIFY_H

#include "fs/cache/io/read.h"

struct rfs_verifier;

/* NULL without memory. */
struct rfs_verifier *rfs_verifier_create(struct rfs_cache_reader *reader);
/* Call it once the disk is closing and no read is under way. It ends the checks that are left. */
void rfs_verifier_destroy(struct rfs_verifier *verifier);

/* A caller is reading or writing, so background verification waits. */
void rfs_verifier_note_activity(struct rfs_verifier *verifier);

/* Queues the content for idle time, if that is wanted, and it is complete and not yet verified. */
void rfs_verifier_consider(struct rfs_verifier *verifier, struct rfs_content *content);

/* Adds the content to a check. False without memory. */
bool rfs_verifier_add(struct rfs_verifier *verifier, struct rfs_content *content,
                      struct rfs_cache_check *check);

#endif
