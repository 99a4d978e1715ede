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
    double credit; /* in stripes */
};

void rfs_share_sample(struct rfs_share *share, uint64_t latency_us);

/* Sets weights that sum to one. A READ that is overdue counts at once, before it completes. */
void rfs_shares_weigh(struct rfs_share *const *shares, size_t count, uint64_t now_us);

/* The least time that a READ is expected to take on any of the links; UINT64_MAX if none has been
 * measured. */
uint64_t rfs_shares_best_us(struct rfs_share *const *shares, size_t count, uint64_t now_us);
/* Weighted round robin: offer a stripe to the links in turn, until this returns true. A link that
 * is about as fast as `best_us` accepts every offer, so a stripe costs no look at the others. */
bool rfs_share_offer(struct rfs_share *share, uint64_t best_us, uint64_t now_us);
/* The link has been given a stripe. */
void rfs_share_charge(struct rfs_share *share, uint64_t now_us);

#define RFS_MIN_WINDOW (128 * RFS_KIB)
/* Reads that someone waits for may always have this much in flight. */
#define RFS_DEMAND_WINDOW (1 * RFS_MIB)
#define RFS_FIRST_WINDOW (4 * RFS_MIB)

/* The largest window for rails whose speeds add up to `speed_mbps`, which is 0 if unknown. */
uint64_t rfs_window_limit(uint64_t speed_mbps);
/* The limit on a server's bytes in flight after a READ of `bytes` completed, before
 * rfs_window_limit caps it. `distance_us` is the round trip with empty queues. */
uint64_t rfs_window_adjust(uint64_t window, uint64_t in_flight, uint64_t bytes, uint64_t latency_us,
                           uint64_t distance_us);

#endif
