/* The pool's link management, on which pool.c builds to move data. Calls go only from pool.c to
 * pool_links.c.
 */
#ifndef RFS_TRANSPORT_MULTIPATH_POOL_LINKS_H
#define RFS_TRANSPORT_MULTIPATH_POOL_LINKS_H

#include "transport/multipath/pool.h"

/* Connects, retires and times out links. Returns when it next needs to run. */
uint64_t rfs_pool_update_links(struct rfs_pool *pool, uint64_t now_us);

/* Closes a link whose READs went unanswered, and puts it on probation. */
void rfs_pool_fail_unresponsive(struct rfs_pool *pool, struct rfs_pool_link *link,
                                const struct rfs_error *cause, uint64_t now_us);

/* Call when a link has come up or gone down, or its probation has changed. */
void rfs_pool_choose_carriers(struct rfs_pool *pool);

#endif
