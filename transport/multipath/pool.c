#include "transport/multipath/pool_links.h"
#include "transport/multipath/pool_stripes.h"
#include "transport/multipath/pool_timing.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

/* Three checksum errors end a link, unless good READs in between outweigh them. */
enum { PENALTY_PER_ERROR = 32, MAX_PENALTY = 2 * PENALTY_PER_ERROR };

enum { IDLE_PROBE_SIZE = 4096 };

#define POST_RETRY_DELAY_US (2 * RFS_MILLISECOND)
/* A link that is retried after each delay reaches this many refusals in one second. */
#define MAX_REFUSALS (RFS_SECOND / POST_RETRY_DELAY_US)

void rfs_pool_init(struct rfs_pool *pool, const struct rfs_pool_actions *actions, char *scratch)
{
    *pool = (struct rfs_pool){
        .actions = actions,
        .scratch = scratch,
        .window = RFS_FIRST_WINDOW,
        .rival_us = RFS_NEVER,
        .suspended = true,
    };
    rfs_list_init(&pool->urgent);
    rfs_list_init(&pool->background);
    rfs_list_init(&pool->finished);
}

/* Puts the transfer on the list that matches its state: a queue if it has blocks to post,
 * `finished` if it is over, and none while it only waits for completions. */
static void place_transfer(struct rfs_pool *pool, struct rfs_transfer *transfer)
{
    struct rfs_list *queue = transfer->urgent ? &pool->urgent : &pool->background;

    assert(((transfer->waiting | transfer->verified) & ~transfer->blocks) == 0);
    assert((transfer->waiting & transfer->verified) == 0);
    assert((transfer->lost & ~transfer->waiting) == 0);
    if (transfer->waiting && transfer->outcome == RFS_TRANSFER_DONE) {
        if (!rfs_list_linked(&transfer->in_pool))
            rfs_list_prepend(transfer->lost ? queue : queue->previous, &transfer->in_pool);
        return;
    }
    rfs_list_remove(&transfer->in_pool);
    if (transfer->stripes_posted == 0)
        rfs_list_append(&pool->finished, &transfer->in_pool);
}

static void give_up(struct rfs_transfer *transfer, enum rfs_outcome outcome)
{
    if (outcome > transfer->outcome)
        transfer->outcome = outcome;
}

void rfs_pool_submit(struct rfs_pool *pool, struct rfs_transfer *transfer, uint64_t now_us)
{
    assert(transfer->done && !rfs_list_linked(&transfer->in_pool));
    assert(transfer->length <= RFS_EXTENT_SIZE);
    assert((transfer->blocks & ~rfs_blocks_between(0, transfer->length)) == 0);
    transfer->verified = 0;
    transfer->outcome = RFS_TRANSFER_DONE;
    transfer->waiting = transfer->blocks;
    transfer->lost = 0;
    transfer->stripes_posted = 0;
    transfer->prompt = transfer->urgent && transfer->blocks != UINT32_MAX;
    rfs_pool_expect_transfer(pool, now_us);
    pool->transfer_count++;
    pool->urgent_count += transfer->urgent;
    pool->prompt_count += transfer->prompt;
    transfer->came_while_suspect = transfer->movable && rfs_pool_is_suspect(pool, now_us);
    transfer->came_while_lagging = pool->lagging;
    pool->probe_grant.address = transfer->grant->address;
    pool->probe_grant.keys = transfer->grant->keys;
    place_transfer(pool, transfer);
}

void rfs_pool_hurry(struct rfs_pool *pool, struct rfs_transfer *transfer)
{
    if (transfer->urgent)
        return;
    transfer->urgent = true;
    transfer->prompt = true;
    pool->urgent_count++;
    pool->prompt_count++;
    rfs_list_remove(&transfer->in_pool);
    place_transfer(pool, transfer);
}

void rfs_pool_renew(struct rfs_pool *pool, const struct rfs_grant *grant, uint64_t expires_us)
{
    struct rfs_list *queues[] = { &pool->urgent, &pool->background };

    for (size_t i = 0; i < RFS_COUNT_OF(queues); i++) {
        RFS_LIST_EACH (queues[i], transfer, struct rfs_transfer, in_pool) {
            if (transfer->grant == grant)
                transfer->expires_us = expires_us;
        }
    }
    for (size_t i = 0; i < pool->link_count; i++) {
        RFS_LIST_EACH (&pool->links[i]->posted, stripe, struct rfs_stripe, in_link) {
            if (stripe->transfer && stripe->transfer->grant == grant)
                stripe->transfer->expires_us = expires_us;
        }
    }
}

static void verify_stripe(struct rfs_wr *wr)
{
    struct rfs_stripe *stripe = container_of(wr, struct rfs_stripe, wr);
    const struct rfs_transfer *transfer = stripe->transfer;

    if (transfer)
        stripe->good = rfs_extent_verify(transfer->buffer, transfer->length, stripe->blocks,
                                         &transfer->grant->sums);
}

static void note_oldest(struct rfs_pool_link *link)
{
    const struct rfs_stripe *oldest = RFS_LIST_FIRST(&link->posted, struct rfs_stripe, in_link);

    link->share.oldest_posted_us = oldest ? oldest->posted_us : 0;
}

static void handle_refusal(struct rfs_pool *pool, struct rfs_pool_link *link, int code,
                           uint64_t now_us)
{
    struct rfs_error cause;

    link->rest_until_us = now_us + POST_RETRY_DELAY_US;
    pool->rest_until_us = link->rest_until_us;
    if (code == EINPROGRESS || (code == EAGAIN && ++link->refusals < MAX_REFUSALS))
        return;
    rfs_fail_errno(&cause, RFS_RDMA, code, "cannot post a READ");
    rfs_pool_broken(pool, link, &cause, now_us);
}

/* Posts a READ of `blocks`; a probe reads them into the scratch block instead of the buffer.
 * Returns whether the link accepted the READ. */
static bool post(struct rfs_pool *pool, struct rfs_pool_link *link, struct rfs_transfer *transfer,
                 uint32_t blocks, bool probe, uint64_t now_us)
{
    struct rfs_stripe *stripe = RFS_LIST_FIRST(&link->spare, struct rfs_stripe, in_link);
    uint32_t start = rfs_blocks_start(blocks);
    int result;

    assert(link->health.phase == RFS_UP && link->in_flight < RFS_LINK_DEPTH && stripe);
    assert(blocks && blocks == rfs_blocks_first_run(blocks));
    stripe->wr = (struct rfs_wr){
        .local = probe ? pool->scratch : transfer->buffer + start,
        .remote = transfer->grant->address + start,
        .key = rfs_keys_find(&transfer->grant->keys, link->domain)->key,
        .length = rfs_blocks_end(blocks, transfer->length) - start,
        .landed = verify_stripe,
        .batch = probe ? NULL : &pool->batch,
        .bulk = !probe && !transfer->prompt && rfs_pool_is_near(pool),
    };
    stripe->transfer = probe ? NULL : transfer;
    stripe->blocks = blocks;
    stripe->good = 0;
    stripe->posted_us = now_us;
    result = pool->actions->post(link, &stripe->wr);
    if (result) {
        handle_refusal(pool, link, -result, now_us);
        return false;
    }
    rfs_list_remove(&stripe->in_link);
    rfs_list_append(&link->posted, &stripe->in_link);
    note_oldest(link);
    if (link->in_flight++ == 0)
        link->progress_us = now_us;
    link->refusals = 0;
    link->in_flight_bytes += stripe->wr.length;
    pool->in_flight_bytes += stripe->wr.length;
    return true;
}

static void probe_links(struct rfs_pool *pool, struct rfs_transfer *transfer, uint32_t block,
                        uint64_t now_us)
{
    for (size_t i = 0; i < pool->link_count && pool->has_probation; i++) {
        struct rfs_pool_link *link = pool->links[i];

        if (link->on_probation && link->health.phase == RFS_UP && link->in_flight == 0 &&
            rfs_pool_link_has_room(link, now_us) && rfs_pool_link_has_key(link, transfer))
            post(pool, link, transfer, block, true, now_us);
    }
}

void rfs_pool_probe(struct rfs_pool *pool)
{
    pool->probes_wanted = true;
}

/* Returns whether the link was idle, and took the probe. */
static bool probe_if_idle(struct rfs_pool *pool, struct rfs_pool_link *link, uint32_t length,
                          uint64_t now_us)
{
    struct rfs_transfer probe = { .grant = &pool->probe_grant, .length = length };

    return !pool->suspended && link->health.phase == RFS_UP && link->in_flight == 0 &&
           rfs_pool_link_has_room(link, now_us) &&
           now_us - link->progress_us >= RFS_SUSPICIOUS_US && rfs_pool_link_has_key(link, &probe) &&
           post(pool, link, &probe, 1, true, now_us);
}

/* Measurements go to the links in turn, since only some of them may be slow. */
static void post_probes(struct rfs_pool *pool, uint64_t now_us)
{
    for (size_t i = 0; i < pool->link_count && pool->measurement_wanted; i++) {
        if (probe_if_idle(pool, pool->links[pool->measurements++ % pool->link_count],
                          RFS_BLOCK_SIZE, now_us))
            break;
    }
    pool->measurement_wanted = false;
    for (size_t i = 0; i < pool->link_count && pool->probes_wanted; i++)
        probe_if_idle(pool, pool->links[i], IDLE_PROBE_SIZE, now_us);
}

/* Whether a stripe that is posted now may arrive after the end of its lease. */
static bool is_too_late(const struct rfs_pool *pool, const struct rfs_transfer *transfer,
                        uint64_t now_us)
{
    return pool->cannot_renew && now_us + pool->latency_us * 3 / 2 >= transfer->expires_us;
}

static enum rfs_outcome check_postable(const struct rfs_pool *pool,
                                       const struct rfs_transfer *transfer, uint64_t now_us)
{
    if (!rfs_pool_has_path(pool))
        return RFS_TRANSFER_NO_PATH;
    if (pool->carrier_count == 0)
        return RFS_TRANSFER_DONE;
    for (size_t i = 0; i < pool->carrier_count && now_us < transfer->expires_us; i++) {
        if (rfs_pool_link_has_key(pool->carriers[i], transfer))
            return RFS_TRANSFER_DONE;
    }
    return RFS_TRANSFER_NEEDS_LEASE;
}

/* A lease that was requested after a link came up lacks that link's key only if the server
 * cannot register memory. Such a link is useless, so it is closed. */
static void end_keyless_links(struct rfs_pool *pool, const struct rfs_transfer *transfer,
                              uint64_t now_us)
{
    struct rfs_pool_link *links[RFS_MAX_LINKS];
    struct rfs_error cause;

    /* Closing a link changes the carriers. */
    memcpy(links, pool->carriers, sizeof(links));
    for (size_t i = pool->carrier_count; i-- > 0;) {
        if (transfer->leased_us <= links[i]->health.up_since_us ||
            rfs_pool_link_has_key(links[i], transfer))
            continue;
        rfs_fail(&cause, RFS_RESOURCE, ENOMEM,
                 "the server cannot register memory with its device; see its log");
        rfs_pool_fail_unresponsive(pool, links[i], &cause, now_us);
    }
}

static bool should_move(const struct rfs_pool *pool, const struct rfs_transfer *transfer,
                        uint64_t now_us)
{
    if (transfer->movable && pool->lagging && !transfer->came_while_lagging)
        return true;
    return transfer->movable && (transfer->lost || !transfer->came_while_suspect) &&
           rfs_pool_is_suspect(pool, now_us);
}

/* Posts one stripe of the transfer, or gives it up. Returns false if it has to wait. */
static bool advance(struct rfs_pool *pool, struct rfs_transfer *transfer, uint64_t now_us)
{
    struct rfs_pool_link *link;
    uint32_t blocks;

    give_up(transfer, check_postable(pool, transfer, now_us));
    if (should_move(pool, transfer, now_us))
        give_up(transfer, RFS_TRANSFER_NO_PATH);
    if (transfer->outcome == RFS_TRANSFER_NEEDS_LEASE)
        end_keyless_links(pool, transfer, now_us);
    /* A new lease gives more time. One that is new already waits for the queues to empty. */
    if (is_too_late(pool, transfer, now_us) && transfer->outcome == RFS_TRANSFER_DONE &&
        now_us - transfer->leased_us > transfer->expires_us - now_us)
        give_up(transfer, RFS_TRANSFER_NEEDS_LEASE);
    if (transfer->outcome != RFS_TRANSFER_DONE)
        return true;
    if (pool->carrier_count == 0 || pool->in_flight_bytes >= rfs_pool_window_for(pool, transfer) ||
        (pool->in_flight_bytes && is_too_late(pool, transfer, now_us)))
        return false;
    link = rfs_pool_choose_link(pool, transfer, now_us);
    if (!link)
        return false;
    blocks = rfs_pool_cut_stripe(pool, transfer, link);
    if (post(pool, link, transfer, blocks, false, now_us)) {
        transfer->waiting &= ~blocks;
        transfer->lost &= ~blocks;
        transfer->stripes_posted++;
        probe_links(pool, transfer, blocks & -blocks, now_us);
    }
    return true;
}

static struct rfs_transfer *next_transfer(struct rfs_pool *pool)
{
    struct rfs_list *queue = rfs_list_empty(&pool->urgent) ? &pool->background : &pool->urgent;

    return RFS_LIST_FIRST(queue, struct rfs_transfer, in_pool);
}

static void handle_failure(struct rfs_pool *pool, struct rfs_pool_link *link,
                           enum rfs_status status, uint64_t now_us)
{
    bool path_fault = rfs_status_is_path_fault(status);
    struct rfs_error cause;

    rfs_fail(&cause, status == RFS_PORT_DOWN ? RFS_HARDWARE : RFS_RDMA, EIO,
             "a READ completed with %s", rfs_status_names[status]);
    cause.recoverable = path_fault;
    if (!path_fault && !link->had_fatal_error) {
        link->had_fatal_error = true;
        link->counters.fatal_errors++;
    }
    if (status == RFS_RETRY_EXC_ERR)
        rfs_pool_fail_unresponsive(pool, link, &cause, now_us);
    else
        rfs_pool_broken(pool, link, &cause, now_us);
}

static void requeue_blocks(struct rfs_pool_link *link, const struct rfs_stripe *stripe)
{
    struct rfs_transfer *transfer = stripe->transfer;

    if (!rfs_status_is_path_fault(stripe->wr.status)) {
        give_up(transfer, RFS_TRANSFER_FATAL);
    } else if (link->had_fatal_error) {
        give_up(transfer, RFS_TRANSFER_NEEDS_LEASE);
    } else {
        transfer->waiting |= stripe->blocks;
        transfer->lost |= stripe->blocks;
        transfer->lost_rail = link->rail;
        link->counters.reposted++;
    }
}

static void handle_corruption(struct rfs_pool *pool, struct rfs_pool_link *link,
                              uint32_t bad_blocks, uint64_t now_us)
{
    struct rfs_error cause;

    link->counters.checksum_errors += (unsigned)__builtin_popcount(bad_blocks);
    link->checksum_penalty += PENALTY_PER_ERROR;
    rfs_fail(&cause, RFS_HARDWARE, EBADMSG, "data arrived with a wrong checksum");
    if (link->checksum_penalty > MAX_PENALTY && link->health.phase == RFS_UP)
        rfs_pool_broken(pool, link, &cause, now_us);
    else
        pool->actions->notify(link, RFS_LINK_CORRUPTED_DATA, &cause);
}

static void handle_data(struct rfs_pool *pool, struct rfs_pool_link *link,
                        const struct rfs_stripe *stripe, uint64_t now_us)
{
    struct rfs_transfer *transfer = stripe->transfer;

    assert((stripe->good & ~stripe->blocks) == 0);
    link->counters.stripes++;
    /* The lease has expired, so the server's slot may hold another extent by now. A READ of it
     * succeeds all the same, so the data must be discarded. */
    if (now_us >= transfer->expires_us) {
        give_up(transfer, RFS_TRANSFER_NEEDS_LEASE);
        return;
    }
    transfer->verified |= stripe->good;
    link->counters.bytes += rfs_blocks_bytes(stripe->good, transfer->length);
    if (stripe->good == stripe->blocks) {
        link->health.good_reads++;
        link->checksum_penalty -= link->checksum_penalty > 0;
        return;
    }
    give_up(transfer, RFS_TRANSFER_CORRUPT);
    handle_corruption(pool, link, stripe->blocks & ~stripe->good, now_us);
}

void rfs_pool_completed(struct rfs_pool *pool, struct rfs_pool_link *link, struct rfs_wr *wr,
                        uint64_t now_us)
{
    struct rfs_stripe *stripe;

    if (wr->status != RFS_SUCCESS)
        handle_failure(pool, link, wr->status, now_us);
    /* A synthesized completion belongs to no stripe. */
    if (wr->length == 0)
        return;
    assert(link->in_flight > 0 && pool->in_flight_bytes >= wr->length);
    stripe = container_of(wr, struct rfs_stripe, wr);
    rfs_list_remove(&stripe->in_link);
    rfs_list_prepend(&link->spare, &stripe->in_link);
    note_oldest(link);
    link->in_flight--;
    link->in_flight_bytes -= wr->length;
    pool->in_flight_bytes -= wr->length;
    if (wr->status == RFS_SUCCESS && link->on_probation && link->health.phase == RFS_UP) {
        link->on_probation = false;
        rfs_pool_choose_carriers(pool);
    }
    if (wr->status == RFS_SUCCESS)
        rfs_pool_time_read(pool, link, stripe, now_us);
    if (!stripe->transfer)
        return;
    assert(stripe->transfer->stripes_posted > 0);
    assert((stripe->blocks & (stripe->transfer->waiting | stripe->transfer->verified)) == 0);
    if (wr->status == RFS_SUCCESS)
        handle_data(pool, link, stripe, now_us);
    else
        requeue_blocks(link, stripe);
    stripe->transfer->stripes_posted--;
    place_transfer(pool, stripe->transfer);
}

static uint64_t next_post_retry_us(const struct rfs_pool *pool, uint64_t now_us)
{
    uint64_t due_us = RFS_NEVER;

    for (size_t i = 0; i < pool->link_count && pool->rest_until_us > now_us; i++) {
        if (pool->links[i]->rest_until_us > now_us)
            due_us = rfs_min(due_us, pool->links[i]->rest_until_us);
    }
    return due_us;
}

static void post_all(struct rfs_pool *pool, uint64_t now_us)
{
    struct rfs_transfer *transfer;

    pool->best_us = 0;
    while ((transfer = next_transfer(pool)) && advance(pool, transfer, now_us))
        place_transfer(pool, transfer);
}

uint64_t rfs_pool_run(struct rfs_pool *pool, uint64_t now_us)
{
    struct rfs_transfer *transfer;
    struct rfs_list finished;
    uint64_t due_us;

    post_all(pool, now_us);
    post_probes(pool, now_us);
    due_us = rfs_pool_update_links(pool, now_us);
    pool->probes_wanted = false;
    rfs_list_take_all(&finished, &pool->finished);
    while ((transfer = RFS_LIST_POP(&finished, struct rfs_transfer, in_pool))) {
        assert(transfer->stripes_posted == 0);
        assert(transfer->outcome != RFS_TRANSFER_DONE || transfer->verified == transfer->blocks);
        pool->transfer_count--;
        pool->urgent_count -= transfer->urgent;
        pool->prompt_count -= transfer->prompt;
        transfer->done(transfer);
    }
    due_us = rfs_min(due_us, rfs_pool_start_batch(pool, now_us));
    return rfs_min(due_us, next_post_retry_us(pool, now_us));
}
