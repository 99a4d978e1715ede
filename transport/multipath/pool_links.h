/* What the pool's two halves share: pool_links.c keeps links alive, and pool.c moves data. */
#ifndef RFS_TRANSPORT_MULTIPATH_POOL_LINKS_H
#define RFS_TRANSPORT_MULTIPATH_POOL_LINKS_H

#include "transport/multipath/pool.h"

/* Dials, retires and times out links. Returns when it next needs to run. */
uint64_t rfs_pool_update_links(struct rfs_pool *pool, uint64_t now_us);

/* Ends a link that has let READs vanish. */
void rfs_pool_fail_unresponsive(struct rfs_pool *pool, struct rfs_pool_link *link,
                                const struct rfs_error *cause, uint64_t now_us);

/* Stores the links that should carry data now, best kind only, and returns their number. */
size_t rfs_pool_carriers(const struct rfs_pool *pool, struct rfs_pool_link **carriers);

#endif
