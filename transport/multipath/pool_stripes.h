/* The size of each stripe, the link that gets it, and how many may complete before the loop is
 * woken. Only pool.c uses this header.
 */
#ifndef RFS_TRANSPORT_MULTIPATH_POOL_STRIPES_H
#define RFS_TRANSPORT_MULTIPATH_POOL_STRIPES_H

#include "transport/multipath/pool.h"

bool rfs_pool_link_has_key(const struct rfs_pool_link *link, const struct rfs_transfer *transfer);
bool rfs_pool_link_has_room(const struct rfs_pool_link *link, uint64_t now_us);

/* The bytes that may be in flight when a stripe of this transfer is posted. */
uint64_t rfs_pool_window_for(const struct rfs_pool *pool, const struct rfs_transfer *transfer);
/* The carrier for the transfer's next stripe, or NULL if none can take one now. If the transfer
 * lost blocks on one rail, links on other rails are preferred. */
struct rfs_pool_link *rfs_pool_choose_link(struct rfs_pool *pool,
                                           const struct rfs_transfer *transfer, uint64_t now_us);
/* The blocks of that stripe. */
uint32_t rfs_pool_cut_stripe(const struct rfs_pool *pool, const struct rfs_transfer *transfer,
                             const struct rfs_pool_link *link);

/* Whether the server is neither congested nor distant, so that READs arrive in a steady stream. */
bool rfs_pool_is_near(const struct rfs_pool *pool);
/* Sets the pool's `batch`, at the end of a run. Returns when the pool must run again even if the
 * batch is not full. */
uint64_t rfs_pool_start_batch(struct rfs_pool *pool, uint64_t now_us);

#endif
