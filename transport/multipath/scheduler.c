#include "transport/multipath/scheduler.h"

#include "common/clock.h"

/* Latencies within this factor of the best count as equal. Beyond it, a link's weight falls with
 * the square of its latency. */
#define SAME_SPEED 1.5
#define MIN_WEIGHT 0.001
/* An idle link gets a stripe after this many times its latency, so that it can win back its share.
 */
#define TRICKLE_AFTER 8

/* The window must cover the time from a completion on the card to the next post. The wire takes
 * tens of microseconds of that, verifying an extent 0.2 ms, and a busy turn of the loop up to 2 ms.
 * Up to 100 Gb/s, the usual window does. */
#define TURNAROUND_US 2500
#define USUAL_WINDOW (32 * RFS_MIB)
/* A READ may spend a round trip in queues, and this long beyond that, before the window shrinks:
 * down to RFS_DEMAND_WINDOW, or faster and down to RFS_MIN_WINDOW. */
#define CONGESTED_US (100 * RFS_MILLISECOND)
#define OVERLOADED_US RFS_SECOND

void rfs_share_sample(struct rfs_share *share, uint64_t latency_us)
{
    if (share->latency_us == 0)
        share->latency_us = latency_us;
    else if (latency_us < share->latency_us)
        share->latency_us = (share->latency_us + latency_us) / 2;
    else
        share->latency_us = (3 * share->latency_us + latency_us) / 4;
    share->latency_us = rfs_max(share->latency_us, 1);
}

static uint64_t expected_us(const struct rfs_share *share, uint64_t now_us)
{
    return rfs_max(share->latency_us,
                   share->oldest_posted_us ? now_us - share->oldest_posted_us : 0);
}

static double relative_weight(uint64_t expected, uint64_t best)
{
    double ratio = SAME_SPEED * (double)best / (double)rfs_max(expected, 1);

    if (ratio >= 1)
        return 1;
    return ratio * ratio > MIN_WEIGHT ? ratio * ratio : MIN_WEIGHT;
}

uint64_t rfs_shares_best_us(struct rfs_share *const *shares, size_t count, uint64_t now_us)
{
    uint64_t best_us = UINT64_MAX;

    for (size_t i = 0; i < count; i++) {
        if (shares[i]->latency_us)
            best_us = rfs_min(best_us, expected_us(shares[i], now_us));
    }
    return best_us;
}

void rfs_shares_weigh(struct rfs_share *const *shares, size_t count, uint64_t now_us)
{
    uint64_t best = rfs_shares_best_us(shares, count, now_us);
    double total = 0;

    for (size_t i = 0; i < count; i++) {
        shares[i]->weight = relative_weight(expected_us(shares[i], now_us), best);
        total += shares[i]->weight;
    }
    for (size_t i = 0; i < count; i++)
        shares[i]->weight /= total;
}

static bool is_due_trickle(const struct rfs_share *share, uint64_t now_us)
{
    return !share->oldest_posted_us &&
           now_us - share->last_used_us > TRICKLE_AFTER * share->latency_us;
}

bool rfs_share_offer(struct rfs_share *share, uint64_t best_us, uint64_t now_us)
{
    share->credit += relative_weight(expected_us(share, now_us), best_us);
    return share->credit >= 1 || is_due_trickle(share, now_us);
}

void rfs_share_charge(struct rfs_share *share, uint64_t now_us)
{
    share->credit = share->credit > 1 ? share->credit - 1 : 0;
    share->last_used_us = now_us;
}

uint64_t rfs_window_limit(uint64_t speed_mbps)
{
    return rfs_max(speed_mbps * TURNAROUND_US / 8, USUAL_WINDOW);
}

uint64_t rfs_window_adjust(uint64_t window, uint64_t in_flight, uint64_t bytes, uint64_t latency_us,
                           uint64_t distance_us)
{
    uint64_t excess_us = latency_us - rfs_min(latency_us, 2 * distance_us);

    if (excess_us > OVERLOADED_US)
        window -= window > RFS_DEMAND_WINDOW ? window / 4 : rfs_min(window, bytes / 2);
    else if (excess_us > CONGESTED_US && window >= RFS_DEMAND_WINDOW)
        window = rfs_max(window - rfs_min(window, bytes / 2), RFS_DEMAND_WINDOW);
    else if (in_flight + bytes >= window)
        window += excess_us > CONGESTED_US ? bytes / 8 : bytes / 2;
    return rfs_max(window, RFS_MIN_WINDOW);
}
