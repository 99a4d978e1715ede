#include "transport/multipath/scheduler.h"

#include "common/clock.h"

#include <assert.h>

/* Latencies within this factor of the best count as equal. Beyond it, a link's weight falls with
 * the square of its latency. */
#define SAME_SPEED 1.5
#define MIN_WEIGHT 0.001
/* An idle link gets a stripe after this many times its latency, so that it can win back its share.
 */
#define TRICKLE_AFTER 8
#define MAX_CREDIT (4.0 * RFS_MIB)

#define MAX_WINDOW (32 * RFS_MIB)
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

void rfs_shares_weigh(struct rfs_share *const *shares, size_t count, uint64_t now_us)
{
    uint64_t best = UINT64_MAX;
    double total = 0;

    for (size_t i = 0; i < count; i++) {
        if (shares[i]->latency_us)
            best = rfs_min(best, expected_us(shares[i], now_us));
    }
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

/* Weighted round robin, in which a link that has been idle too long goes first. */
size_t rfs_shares_pick(struct rfs_share *const *shares, size_t count, uint64_t bytes,
                       uint64_t now_us)
{
    size_t most_credit = 0;
    size_t starved = count;
    size_t chosen;

    assert(count > 0);
    rfs_shares_weigh(shares, count, now_us);
    for (size_t i = 0; i < count; i++) {
        if (shares[i]->credit < MAX_CREDIT)
            shares[i]->credit += shares[i]->weight * (double)bytes;
        if (shares[i]->credit > shares[most_credit]->credit)
            most_credit = i;
        if (is_due_trickle(shares[i], now_us) &&
            (starved == count || shares[i]->last_used_us < shares[starved]->last_used_us))
            starved = i;
    }
    chosen = starved < count ? starved : most_credit;
    if (shares[chosen]->credit > -MAX_CREDIT)
        shares[chosen]->credit -= (double)bytes;
    shares[chosen]->last_used_us = now_us;
    return chosen;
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
    return rfs_clamp(window, RFS_MIN_WINDOW, MAX_WINDOW);
}
