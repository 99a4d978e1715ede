#include "transport/multipath/pool_stripes.h"

enum { MIN_STRIPE_BLOCKS = 2, MAX_STRIPE_BLOCKS = 8, BULK_STRIPE_BLOCKS = 16 };
enum { STRIPES_A_WINDOW = 4, BATCHES_A_WINDOW = 4 };

#define USUAL_BATCH (8 * RFS_MIB)
#define LONGEST_BATCH_US (10 * RFS_MILLISECOND)
#define NEAR_US (10 * RFS_MILLISECOND)

bool rfs_pool_link_has_key(const struct rfs_pool_link *link, const struct rfs_transfer *transfer)
{
    return rfs_keys_find(&transfer->grant->keys, link->domain) != NULL;
}

bool rfs_pool_link_has_room(const struct rfs_pool_link *link, uint64_t now_us)
{
    return link->in_flight < RFS_LINK_DEPTH && link->rest_until_us <= now_us;
}

uint64_t rfs_pool_window_for(const struct rfs_pool *pool, const struct rfs_transfer *transfer)
{
    /* On a thin link the whole demand window would fill the queue that control messages share. */
    uint64_t demand =
        rfs_pool_queueing_us(pool, pool->heard_us) ? RFS_DEMAND_WINDOW / 2 : RFS_DEMAND_WINDOW;
    uint64_t window = transfer->urgent ? rfs_max(pool->window, demand) : pool->window;

    if (transfer->movable && !transfer->came_while_lagging)
        return rfs_min(window, RFS_MIN_WINDOW + pool->proven_bytes);
    return window;
}

/* If no link accepts in one round, the faster ones are full, and the most deserving gets it. */
static struct rfs_pool_link *offer_around(struct rfs_pool *pool,
                                          const struct rfs_transfer *transfer, bool off_rail,
                                          uint64_t now_us)
{
    struct rfs_pool_link *richest = NULL;

    for (size_t i = 0; i < pool->carrier_count; i++) {
        struct rfs_pool_link *link = pool->carriers[pool->turn++ % pool->carrier_count];

        if ((off_rail && link->rail == transfer->lost_rail) ||
            !rfs_pool_link_has_room(link, now_us) || !rfs_pool_link_has_key(link, transfer))
            continue;
        if (rfs_share_offer(&link->share, pool->best_us, now_us))
            return link;
        if (!richest || link->share.credit > richest->share.credit)
            richest = link;
    }
    return richest;
}

struct rfs_pool_link *rfs_pool_choose_link(struct rfs_pool *pool,
                                           const struct rfs_transfer *transfer, uint64_t now_us)
{
    struct rfs_pool_link *link;

    if (!pool->best_us)
        pool->best_us = rfs_shares_best_us(pool->shares, pool->carrier_count, now_us);
    link = transfer->lost ? offer_around(pool, transfer, true, now_us) : NULL;
    if (!link)
        link = offer_around(pool, transfer, false, now_us);
    if (link)
        rfs_share_charge(&link->share, now_us);
    return link;
}

static uint32_t first_blocks(uint32_t blocks, uint64_t max)
{
    uint32_t run = rfs_blocks_first_run(blocks);

    return run & (uint32_t)((((uint64_t)1 << max) - 1) << __builtin_ctz(run));
}

/* Small stripes spread a transfer over the links, and large ones cost less CPU time. So a transfer
 * is spread only if someone waits for it or the server is congested, and no longer once a window
 * that has grown keeps the links busy anyway. */
static uint64_t wanted_blocks(const struct rfs_pool *pool, const struct rfs_transfer *transfer)
{
    uint64_t share =
        rfs_divide_up((unsigned)__builtin_popcount(transfer->blocks), pool->carrier_count);
    uint64_t spread = rfs_clamp(share, MIN_STRIPE_BLOCKS, MAX_STRIPE_BLOCKS);
    uint64_t queued = pool->in_flight_bytes / pool->carrier_count / RFS_BLOCK_SIZE;

    if (pool->window < RFS_FIRST_WINDOW)
        return spread;
    if (pool->window < 2 * RFS_FIRST_WINDOW)
        return transfer->urgent ? spread : BULK_STRIPE_BLOCKS;
    if (!transfer->urgent || queued >= spread)
        return RFS_EXTENT_BLOCKS;
    return spread;
}

uint32_t rfs_pool_cut_stripe(const struct rfs_pool *pool, const struct rfs_transfer *transfer,
                             const struct rfs_pool_link *link)
{
    uint64_t window = rfs_min(rfs_pool_window_for(pool, transfer), pool->window);

    /* A link that is far slower than the best gets only enough to measure it by. */
    if (link->share.latency_us > RFS_SUSPICIOUS_US + 8 * pool->latency_us)
        return first_blocks(transfer->waiting, 1);
    return first_blocks(transfer->waiting, rfs_clamp(window / STRIPES_A_WINDOW / RFS_BLOCK_SIZE, 1,
                                                     wanted_blocks(pool, transfer)));
}

bool rfs_pool_is_near(const struct rfs_pool *pool)
{
    return pool->window >= RFS_FIRST_WINDOW && pool->latency_us < RFS_SUSPICIOUS_US &&
           pool->distance_us < NEAR_US;
}

/* If more is to be posted, or the owner waits in order to ask for more, the loop must wake while
 * the links still have work. */
uint64_t rfs_pool_start_batch(struct rfs_pool *pool, uint64_t now_us)
{
    bool continues = pool->urgent_count || !rfs_list_empty(&pool->background);
    uint64_t bytes = rfs_min(rfs_max(pool->in_flight_bytes / BATCHES_A_WINDOW, USUAL_BATCH),
                             continues ? pool->in_flight_bytes / 2 : pool->in_flight_bytes);

    if (pool->prompt_count || !rfs_pool_is_near(pool))
        bytes = 0;
    atomic_store(&pool->batch.bytes_left, (int64_t)bytes);
    return bytes ? now_us + LONGEST_BATCH_US : RFS_NEVER;
}
