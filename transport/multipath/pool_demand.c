#include "transport/multipath/pool_demand.h"

#include "transport/multipath/pool_timing.h"

void rfs_pool_expect_transfer(struct rfs_pool *pool, uint64_t now_us)
{
    struct rfs_pool_demand *demand = &pool->demand;

    if (!demand->present) {
        demand->since_us = now_us;
        pool->steady_until_us = 0;
    }
    demand->present = true;
    demand->until_us = now_us + RFS_IDLE_LINK_US;
}

uint64_t rfs_pool_linking_until_us(const struct rfs_pool *pool, uint64_t now_us)
{
    if (!pool->on_demand)
        return 0;
    return pool->demand.present && pool->carrier_count == 0 && rfs_pool_has_path(pool)
               ? now_us
               : pool->demand.linked_us;
}

bool rfs_pool_expects_link(const struct rfs_pool *pool)
{
    for (size_t i = 0; i < pool->link_count; i++) {
        if (rfs_health_expected_up(&pool->links[i]->health))
            return true;
    }
    return pool->awaits_links;
}

/* A preferred link is tried for as long as a fallback link does its work. */
bool rfs_pool_demands_link(const struct rfs_pool *pool, const struct rfs_pool_link *link)
{
    const struct rfs_pool_demand *demand = &pool->demand;

    return demand->present &&
           (pool->wants_all_links || demand->in_doubt || link == demand->chosen ||
            (demand->chosen && demand->chosen->fallback && !link->fallback));
}

/* The link of the pool's `turn_of_rails`, among the preferred ones if there are any. */
static struct rfs_pool_link *first_choice(const struct rfs_pool *pool)
{
    struct rfs_pool_link *preferred[RFS_MAX_LINKS];
    size_t count = 0;

    for (size_t i = 0; i < pool->link_count; i++) {
        if (!pool->links[i]->fallback)
            preferred[count++] = pool->links[i];
    }
    return count ? preferred[pool->turn_of_rails % count]
                 : pool->links[pool->turn_of_rails % pool->link_count];
}

/* Lower is better. */
static unsigned rank(const struct rfs_pool *pool, const struct rfs_pool_link *link, uint64_t now_us)
{
    if (!link || link->health.phase != RFS_UP)
        return UINT_MAX;
    return 8U * link->on_probation + 4U * link->fallback +
           2U * rfs_pool_link_is_silent(pool, link, link->share.latency_us, now_us) +
           !rfs_health_is_proven(&link->health, now_us);
}

static void choose(struct rfs_pool *pool, uint64_t now_us)
{
    struct rfs_pool_demand *demand = &pool->demand;

    if (!demand->chosen && pool->link_count && !pool->awaits_links)
        demand->chosen = first_choice(pool);
    for (size_t i = 0; i < pool->link_count; i++) {
        if (rank(pool, pool->links[i], now_us) < rank(pool, demand->chosen, now_us))
            demand->chosen = pool->links[i];
    }
}

static bool is_in_doubt(const struct rfs_pool *pool, uint64_t now_us)
{
    const struct rfs_pool_link *link = pool->demand.chosen;

    if (link && link->health.phase == RFS_UP)
        return link->on_probation || !rfs_health_is_proven(&link->health, now_us) ||
               rfs_pool_link_is_silent(pool, link, link->share.latency_us, now_us);
    return (link && link->health.after_fault) ||
           now_us >= pool->demand.since_us + RFS_SUSPICIOUS_US;
}

/* Nothing will measure or probe the link now, so what was held against it must not last. */
static void end_demand(struct rfs_pool *pool)
{
    pool->demand.present = false;
    pool->latency_us = 0;
    if (!pool->demand.chosen)
        return;
    pool->demand.chosen->on_probation = false;
    pool->demand.chosen->health.attempts = 0;
}

uint64_t rfs_pool_update_demand(struct rfs_pool *pool, uint64_t now_us)
{
    struct rfs_pool_demand *demand = &pool->demand;
    uint64_t doubt_us = demand->since_us + RFS_SUSPICIOUS_US;

    /* Nobody reads from a server without a path, so its links are tried until it has one again. */
    if (pool->transfer_count || (!pool->suspended && !rfs_pool_has_path(pool)))
        rfs_pool_expect_transfer(pool, now_us);
    if (demand->present && now_us >= demand->until_us)
        end_demand(pool);
    if (!demand->present)
        return RFS_NEVER;
    choose(pool, now_us);
    demand->in_doubt = is_in_doubt(pool, now_us);
    return now_us < doubt_us ? doubt_us : demand->until_us;
}
