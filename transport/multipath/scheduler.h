/* Shares stripes among a server's links by their latency, and limits the bytes in flight.
 * No I/O.
 */
#ifndef RFS_TRANSPORT_MULTIPATH_SCHEDULER_H
#define RFS_TRANSPORT_MULTIPATH_SCHEDULER_H

#include "common/basics.h"

/* The scheduler's state for one link. Zero it when the link comes up. */
struct rfs_share {
    uint64_t latency_us;       /* smoothed; 0 until a READ has completed */
    uint64_t oldest_posted_us; /* of the READs in flight; 0 if there is none */
    uint64_t last_used_us;
    double weight; /* set by rfs_shares_weigh */
    double credit;
};

void rfs_share_sample(struct rfs_share *share, uint64_t latency_us);

/* Sets weights that sum to one. A READ that is overdue counts at once, before it completes. */
void rfs_shares_weigh(struct rfs_share *const *shares, size_t count, uint64_t now_us);

/* Which of `count` links, at least one, gets a stripe of `bytes`. */
size_t rfs_shares_pick(struct rfs_share *const *shares, size_t count, uint64_t bytes,
                       uint64_t now_us);

#define RFS_MIN_WINDOW (128 * RFS_KIB)
/* Reads that someone waits for may always have this much in flight. */
#define RFS_DEMAND_WINDOW (1 * RFS_MIB)
#define RFS_FIRST_WINDOW (4 * RFS_MIB)

/* The limit on a server's bytes in flight after a READ of `bytes` completed. `distance_us` is the
 * round trip with empty queues. */
uint64_t rfs_window_adjust(uint64_t window, uint64_t in_flight, uint64_t bytes, uint64_t latency_us,
                           uint64_t distance_us);

#endif
