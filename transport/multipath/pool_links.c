#include "transport/multipath/pool_links.h"

#include "common/units.h"
#include "transport/multipath/pool_demand.h"
#include "transport/multipath/pool_timing.h"

#include <assert.h>
#include <errno.h>

#define MAX_DEADLINE_DOUBLINGS 4
/* When the session is lost as well, a link is closed after this long without progress. */
#define QUIET_US (100 * RFS_MILLISECOND)
#define CONNECT_ROUND_TRIPS 8
/* While a path is needed, a link's pause and its attempt to connect last no longer than these. */
#define HURRIED_PAUSE_US (500 * RFS_MILLISECOND)
#define HURRIED_CONNECT_US RFS_SECOND
/* Where there is nothing to fall back on, a link on demand gets this long. A device may have to be
 * opened first, and TCP repeats a lost first packet only after a second. A relay's gets
 * twice its least deadline, for two round trips through a full port. */
#define DEMANDED_CONNECT_US (3 * RFS_SECOND)
/* A thin link that completes nothing for this long is rid of a backlog beyond these bytes. */
#define BACKLOG_AFTER_US (2 * RFS_SECOND)
#define MAX_BACKLOG RFS_MIB

void rfs_pool_add(struct rfs_pool *pool, struct rfs_pool_link *link, unsigned attempt_limit,
                  uint64_t seed)
{
    assert(pool->link_count < RFS_MAX_LINKS);
    rfs_health_init(&link->health, attempt_limit, seed);
    rfs_list_init(&link->posted);
    rfs_list_init(&link->spare);
    for (size_t i = 0; i < RFS_LINK_DEPTH; i++)
        rfs_list_append(&link->spare, &link->stripes[i].in_link);
    pool->links[pool->link_count++] = link;
    pool->steady_until_us = 0;
}

static bool is_up(const struct rfs_pool_link *link)
{
    return link->health.phase == RFS_UP;
}

/* Lower is better. */
static unsigned rank(const struct rfs_pool *pool, const struct rfs_pool_link *link)
{
    bool passed_over = pool->on_demand && !pool->wants_all_links && link != pool->demand.chosen;

    return 4U * link->on_probation + 2U * link->fallback + passed_over;
}

static uint64_t speed_of_carriers(const struct rfs_pool *pool)
{
    bool counted[RFS_MAX_LINKS] = { false };
    uint64_t speed_mbps = 0;

    for (size_t i = 0; i < pool->carrier_count; i++) {
        const struct rfs_pool_link *link = pool->carriers[i];

        assert(link->rail < RFS_MAX_LINKS);
        speed_mbps += counted[link->rail] ? 0 : link->speed_mbps;
        counted[link->rail] = true;
    }
    return speed_mbps;
}

void rfs_pool_choose_carriers(struct rfs_pool *pool)
{
    size_t count = 0;

    pool->has_probation = false;
    for (size_t i = 0; i < pool->link_count; i++) {
        struct rfs_pool_link *link = pool->links[i];

        pool->has_probation |= is_up(link) && link->on_probation;
        if (!is_up(link) || (count && rank(pool, link) > rank(pool, pool->carriers[0])))
            continue;
        if (count && rank(pool, link) < rank(pool, pool->carriers[0]))
            count = 0;
        pool->shares[count] = &link->share;
        pool->carriers[count++] = link;
    }
    pool->carrier_count = count;
    pool->speed_mbps = speed_of_carriers(pool);
    /* What failed rails had in flight is posted again before any READ can adjust the window. */
    pool->window = rfs_min(pool->window, rfs_window_limit(pool->speed_mbps));
    pool->steady_until_us = 0;
    rfs_pool_find_quickest(pool);
}

bool rfs_pool_has_path(const struct rfs_pool *pool)
{
    return !pool->suspended &&
           (pool->carrier_count > 0 || (pool->on_demand && rfs_pool_expects_link(pool)));
}

bool rfs_pool_has_silent_link(const struct rfs_pool *pool, uint64_t now_us)
{
    uint64_t best_us = rfs_pool_best_latency_us(pool);

    for (size_t i = 0; i < pool->link_count; i++) {
        if (rfs_pool_link_is_silent(pool, pool->links[i], best_us, now_us))
            return true;
    }
    return false;
}

bool rfs_pool_is_suspect(const struct rfs_pool *pool, uint64_t now_us)
{
    for (size_t i = 0; i < pool->carrier_count; i++) {
        const struct rfs_pool_link *link = pool->carriers[i];
        /* A link that cannot be probed needs a transfer to end its probation, so it must not
         * count as suspect. */
        bool awaits_probe =
            link->on_probation && rfs_keys_find(&pool->probe_grant.keys, link->domain);

        if (!awaits_probe && !rfs_pool_link_is_silent(pool, link, link->share.latency_us, now_us))
            return false;
    }
    return pool->carrier_count > 0 || !rfs_pool_has_path(pool);
}

void rfs_pool_weigh(struct rfs_pool *pool, uint64_t now_us)
{
    for (size_t i = 0; i < pool->link_count; i++)
        pool->links[i]->share.weight = 0;
    rfs_shares_weigh(pool->shares, pool->carrier_count, now_us);
}

static bool is_wanted(const struct rfs_pool *pool, const struct rfs_pool_link *link)
{
    return !pool->stopping && (!link->fallback || pool->fallback_wanted) &&
           (!pool->on_demand || rfs_pool_demands_link(pool, link));
}

bool rfs_pool_link_active(const struct rfs_pool *pool, const struct rfs_pool_link *link)
{
    return is_wanted(pool, link) || link->health.phase != RFS_RESTING;
}

void rfs_pool_connected(struct rfs_pool *pool, struct rfs_pool_link *link, uint32_t domain,
                        uint64_t now_us)
{
    bool recovered = link->was_up && link->health.after_fault;

    assert(link->health.phase == RFS_CONNECTING && link->in_flight == 0);
    rfs_health_step(&link->health, RFS_HEALTH_CONNECTED, now_us);
    if (pool->carrier_count == 0)
        pool->demand.linked_us = now_us;
    link->domain = domain;
    link->share = (struct rfs_share){ 0 };
    link->partial_arrivals = 0;
    link->answered_us = 0;
    link->was_up = true;
    link->had_fatal_error = false;
    link->refusals = 0;
    link->checksum_penalty = 0;
    link->counters.recoveries += recovered;
    rfs_pool_choose_carriers(pool);
    pool->actions->notify(link, recovered ? RFS_LINK_RECOVERED : RFS_LINK_CAME_UP, NULL);
}

void rfs_pool_broken(struct rfs_pool *pool, struct rfs_pool_link *link,
                     const struct rfs_error *cause, uint64_t now_us)
{
    bool in_service = is_up(link);

    if (rfs_health_step(&link->health, RFS_HEALTH_FAULT, now_us) != RFS_DO_DISCONNECT)
        return;
    link->counters.failures += in_service && !pool->may_stop;
    link->was_up &= !pool->may_stop;
    rfs_pool_choose_carriers(pool);
    pool->actions->disconnect(link);
    pool->actions->notify(link, in_service ? RFS_LINK_BROKE : RFS_LINK_CONNECT_FAILED, cause);
}

void rfs_pool_fail_unresponsive(struct rfs_pool *pool, struct rfs_pool_link *link,
                                const struct rfs_error *cause, uint64_t now_us)
{
    link->on_probation = true;
    rfs_pool_broken(pool, link, cause, now_us);
}

void rfs_pool_put_on_probation(struct rfs_pool *pool, struct rfs_pool_link *link)
{
    link->on_probation = true;
    rfs_pool_choose_carriers(pool);
}

void rfs_pool_closed(struct rfs_pool_link *link, uint64_t now_us)
{
    assert(link->health.phase == RFS_CLOSING);
    assert(link->in_flight == 0 && rfs_list_empty(&link->posted));
    rfs_health_step(&link->health, RFS_HEALTH_CLOSED, now_us);
}

static void retire(struct rfs_pool *pool, struct rfs_pool_link *link, uint64_t now_us)
{
    if (rfs_health_step(&link->health, RFS_HEALTH_RETIRE, now_us) != RFS_DO_DISCONNECT)
        return;
    rfs_pool_choose_carriers(pool);
    pool->actions->disconnect(link);
}

static void start_connect(struct rfs_pool *pool, struct rfs_pool_link *link, uint64_t now_us)
{
    struct rfs_error cause;

    rfs_health_step(&link->health, RFS_HEALTH_DUE, now_us);
    if (pool->actions->connect(link, &cause) == 0)
        return;
    rfs_health_step(&link->health, RFS_HEALTH_FAULT, now_us);
    rfs_health_step(&link->health, RFS_HEALTH_CLOSED, now_us);
    pool->actions->notify(link, RFS_LINK_CONNECT_FAILED, &cause);
}

/* Whether no link is up that readers can rely on. */
static bool needs_path(const struct rfs_pool *pool)
{
    return !pool->suspended && (pool->carrier_count == 0 || pool->carriers[0]->on_probation);
}

static bool is_last_resort(const struct rfs_pool *pool, const struct rfs_pool_link *link)
{
    for (size_t i = 0; i < pool->link_count && !link->fallback; i++) {
        if (pool->links[i]->fallback)
            return false;
    }
    return true;
}

/* For a link that rests or connects. Only a fallback link's connect is cut short: that is TCP,
 * which needs two round trips and no more. */
static uint64_t connect_due_us(const struct rfs_pool *pool, const struct rfs_pool_link *link)
{
    const struct rfs_health *health = &link->health;
    bool hurried = pool->probes_wanted || needs_path(pool);
    uint64_t due_us = health->due_us;
    /* On a thin link the request queues behind READs. */
    uint64_t latency_us =
        rfs_max(pool->round_trip_us, pool->thin_us + HURRIED_CONNECT_US > health->since_us
                                         ? rfs_min(pool->latency_us, RFS_SECOND)
                                         : 0);

    if (health->phase == RFS_RESTING)
        return hurried ? rfs_min(due_us, health->since_us + HURRIED_PAUSE_US) : due_us;
    if (pool->on_demand && !health->after_fault && is_last_resort(pool, link))
        due_us = health->since_us + rfs_max(DEMANDED_CONNECT_US, 2 * pool->least_deadline_us);
    else if (hurried && link->fallback)
        due_us = health->since_us + HURRIED_CONNECT_US;
    return rfs_max(due_us, health->since_us + CONNECT_ROUND_TRIPS * latency_us);
}

static uint64_t next_due_us(const struct rfs_pool *pool, const struct rfs_pool_link *link)
{
    if (link->health.phase == RFS_CLOSING || !rfs_pool_link_active(pool, link))
        return RFS_NEVER;
    if (!is_up(link))
        return connect_due_us(pool, link);
    if (!link->in_flight)
        return RFS_NEVER;
    return rfs_min(rfs_pool_next_poll_us(link), rfs_pool_deadline_us(pool, link));
}

static void miss_deadline(struct rfs_pool *pool, struct rfs_pool_link *link, uint64_t now_us)
{
    struct rfs_error cause;

    assert(is_up(link) && link->in_flight > 0);
    rfs_fail(&cause, RFS_NETWORK, ETIMEDOUT, "no READ completed for %s",
             rfs_time_text(now_us - link->progress_us).text);
    rfs_pool_fail_unresponsive(pool, link, &cause, now_us);
    /* If no link is left, the deadline may be too short for this server, so it is doubled. */
    if (!pool->suspended && !rfs_pool_has_path(pool) && pool->timeout < MAX_DEADLINE_DOUBLINGS)
        pool->timeout++;
}

/* Closing the link is the only way to get its buffers back. */
static void give_way(struct rfs_pool *pool, struct rfs_pool_link *link, uint64_t now_us)
{
    uint64_t waited_us = now_us - link->share.oldest_posted_us;
    struct rfs_error cause;

    rfs_fail(&cause, RFS_NETWORK, ETIMEDOUT, "a READ has taken %s, and another path is much faster",
             rfs_time_text(waited_us).text);
    rfs_pool_fail_unresponsive(pool, link, &cause, now_us);
    if (needs_path(pool)) {
        pool->latency_us = rfs_max(pool->latency_us, waited_us);
        pool->measured_us = now_us;
    }
}

/* A link that turns thin still holds what was posted while it was fast, which may take minutes, and
 * every later READ would queue behind that. So it connects afresh, while another carries on. */
static bool has_backlog(const struct rfs_pool *pool, const struct rfs_pool_link *link,
                        uint64_t now_us)
{
    return link->in_flight_bytes > MAX_BACKLOG && pool->thin_us > link->share.oldest_posted_us &&
           now_us - rfs_max(link->answered_us, link->share.oldest_posted_us) >
               BACKLOG_AFTER_US + CONNECT_ROUND_TRIPS * pool->distance_us &&
           pool->carrier_count > 1;
}

static void check_progress(struct rfs_pool *pool, struct rfs_pool_link *link, uint64_t now_us)
{
    rfs_pool_poll_link(pool, link, now_us);
    if (now_us >= rfs_pool_deadline_us(pool, link)) {
        miss_deadline(pool, link, now_us);
    } else if (now_us >= rfs_pool_overtaken_us(pool, link)) {
        give_way(pool, link, now_us);
    } else if (has_backlog(pool, link, now_us)) {
        pool->window = RFS_MIN_WINDOW;
        retire(pool, link, now_us);
    }
}

static void update_link(struct rfs_pool *pool, struct rfs_pool_link *link, uint64_t now_us)
{
    struct rfs_error cause;

    if (!is_wanted(pool, link) && (link->in_flight == 0 || pool->stopping))
        retire(pool, link, now_us);
    if (now_us < next_due_us(pool, link))
        return;
    if (link->health.phase == RFS_RESTING) {
        start_connect(pool, link, now_us);
    } else if (link->health.phase == RFS_CONNECTING) {
        rfs_fail(&cause, RFS_NETWORK, ETIMEDOUT, "no answer to the connection request");
        rfs_pool_broken(pool, link, &cause, now_us);
    } else {
        check_progress(pool, link, now_us);
    }
}

/* Fallback links are wanted when no preferred link is up. While a preferred link is expected to
 * come up soon, the previous decision stands. */
static void decide_on_fallback(struct rfs_pool *pool)
{
    bool working = false;
    bool expected_up = false;

    for (size_t i = 0; i < pool->link_count; i++) {
        const struct rfs_pool_link *link = pool->links[i];

        if (!link->on_probation && !link->fallback) {
            working |= is_up(link);
            expected_up |= rfs_health_expected_up(&link->health);
        }
    }
    if (working || !expected_up)
        pool->fallback_wanted = !working;
}

static uint64_t follow_demand(struct rfs_pool *pool, uint64_t now_us)
{
    uint64_t due_us;

    if (!pool->on_demand)
        return RFS_NEVER;
    due_us = rfs_pool_update_demand(pool, now_us);
    rfs_pool_choose_carriers(pool);
    return due_us;
}

/* While just the wanted links are up, nothing falls due sooner than a poll of a READ that is posted
 * from now on. So most runs of a busy pool need not look at the links at all. */
uint64_t rfs_pool_update_links(struct rfs_pool *pool, uint64_t now_us)
{
    bool had_path = rfs_pool_has_path(pool);
    bool steady = true;
    uint64_t due_us;

    if (now_us < pool->steady_until_us && had_path && pool->carrier_count)
        return pool->steady_until_us;
    due_us = follow_demand(pool, now_us);
    decide_on_fallback(pool);
    for (size_t i = 0; i < pool->link_count; i++)
        update_link(pool, pool->links[i], now_us);
    decide_on_fallback(pool);
    for (size_t i = 0; i < pool->link_count; i++) {
        const struct rfs_pool_link *link = pool->links[i];

        due_us = rfs_min(due_us, next_due_us(pool, link));
        steady = steady && link->health.phase == (is_wanted(pool, link) ? RFS_UP : RFS_RESTING);
    }
    pool->steady_until_us = steady ? rfs_min(due_us, now_us + RFS_POLL_EVERY_US) : 0;
    /* Transfers that waited for a link end in the next run. */
    if (pool->on_demand && had_path && !rfs_pool_has_path(pool))
        return now_us;
    return due_us;
}

void rfs_pool_suspend(struct rfs_pool *pool, uint64_t now_us)
{
    struct rfs_error cause;

    pool->suspended = true;
    rfs_fail(&cause, RFS_NETWORK, ETIMEDOUT, "it went quiet along with the control connection");
    for (size_t i = 0; i < pool->link_count; i++) {
        struct rfs_pool_link *link = pool->links[i];
        uint64_t quiet_us =
            rfs_max(QUIET_US, 2 * rfs_max(link->share.latency_us, pool->distance_us));

        if (is_up(link) && link->in_flight && now_us - link->progress_us >= quiet_us)
            rfs_pool_fail_unresponsive(pool, link, &cause, now_us);
    }
}

void rfs_pool_resume(struct rfs_pool *pool, bool same_session, uint64_t now_us)
{
    pool->suspended = pool->stopping;
    pool->fallback_wanted = pool->fallback_wanted && same_session;
    if (!same_session) {
        pool->probe_grant.keys.count = 0;
        pool->latency_us = 0;
        pool->proven_bytes = 0;
        pool->demand = (struct rfs_pool_demand){ 0 };
    }
    for (size_t i = 0; i < pool->link_count; i++) {
        struct rfs_pool_link *link = pool->links[i];

        if (!same_session) {
            retire(pool, link, now_us);
            link->on_probation = false;
            link->health.attempts = 0;
        }
        if (link->health.phase != RFS_CONNECTING)
            rfs_health_skip_backoff(&link->health);
    }
    rfs_pool_choose_carriers(pool);
}

void rfs_pool_stop(struct rfs_pool *pool)
{
    pool->suspended = true;
    pool->stopping = true;
}

bool rfs_pool_stopped(const struct rfs_pool *pool)
{
    for (size_t i = 0; i < pool->link_count; i++) {
        if (pool->links[i]->health.phase != RFS_RESTING)
            return false;
    }
    return pool->stopping && rfs_list_empty(&pool->urgent) && rfs_list_empty(&pool->background) &&
           rfs_list_empty(&pool->finished);
}
