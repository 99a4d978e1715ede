/* Which links a pool wants while it is `on_demand`. Only the pool's own files use this header.
 *
 * It wants none while nothing is read, and otherwise its chosen link. While that one is in doubt it
 * wants all the others too, and the first of them that does better becomes the chosen one.
 */
#ifndef RFS_TRANSPORT_MULTIPATH_POOL_DEMAND_H
#define RFS_TRANSPORT_MULTIPATH_POOL_DEMAND_H

#include "transport/multipath/pool.h"

/* Brings `pool->demand` up to date. Returns when it may change though nothing happens. */
uint64_t rfs_pool_update_demand(struct rfs_pool *pool, uint64_t now_us);
bool rfs_pool_demands_link(const struct rfs_pool *pool, const struct rfs_pool_link *link);
/* Whether a link that is not up yet can be counted on. */
bool rfs_pool_expects_link(const struct rfs_pool *pool);

#endif
