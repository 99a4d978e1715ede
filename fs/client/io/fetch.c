#include "fs/client/io/fetch.h"

#include "fs/client/fill/caching.h"
#include "fs/client/io/read.h"
#include "fs/client/replica/lease.h"
#include "fs/client/replica/path_probe.h"

#include <errno.h>
#include <stdlib.h>

/* Tries that bring no good block before a read fails: after wrong checksums or fatal
 * completions, and after a server's disk errors, which count for more. */
enum { MAX_BAD_TRIES = 16, DISK_ERROR_TRIES = 6 };

/* How much unused time max_rate lets a burst make up. */
#define BURST_US (20 * RFS_MILLISECOND)

struct fetch {
    struct rfs_client *client;
    struct rfs_buffer *buffer;
    struct rfs_extent *extent;
    struct rfs_list in_buffer;
    struct rfs_list in_throttled;
    struct rfs_timer start;
    uint32_t blocks; /* still to come */
    bool urgent;
    bool prefetched;
    bool reading_cache;
    bool transferring;
    bool was_posted;
    bool cancelled;
    uint32_t origin_epoch;
    uint64_t routed_us;
    uint64_t step_us; /* when it began to read from the cache, or to transfer */
    uint64_t waiting_since_us;
    struct rfs_cache_request from_cache;
    struct rfs_lease_user user;
    struct rfs_transfer transfer;
};

static void route(struct fetch *fetch);

/* `result` is for the blocks that did not come: -EAGAIN if they may yet, from a later source. */
static void end(struct fetch *fetch, int result)
{
    struct rfs_buffer *buffer = fetch->buffer;

    rfs_list_remove(&fetch->in_buffer);
    rfs_list_remove(&fetch->in_throttled);
    buffer->coming &= ~fetch->blocks;
    fetch->client->fetch_count--;
    rfs_reads_notify(buffer, fetch->blocks, result, fetch->waiting_since_us);
    rfs_buffer_unpin(buffer);
    free(fetch);
}

static void mark_valid(struct fetch *fetch, uint32_t blocks)
{
    if (!blocks)
        return;
    rfs_buffer_note_fetched(fetch->buffer, blocks, fetch->prefetched);
    fetch->buffer->coming &= ~blocks;
    fetch->blocks &= ~blocks;
    fetch->extent->bad_tries = 0;
    fetch->waiting_since_us = 0;
    fetch->was_posted = false;
}

static void try_again(struct fetch *fetch, unsigned bad_tries)
{
    struct rfs_extent *extent = fetch->extent;

    extent->bad_tries += bad_tries;
    if (extent->bad_tries >= MAX_BAD_TRIES) {
        extent->bad_tries = 0;
        end(fetch, -EIO);
    } else if (fetch->cancelled || (fetch->was_posted && rfs_list_empty(&fetch->buffer->waiters))) {
        end(fetch, -EAGAIN);
    } else {
        route(fetch);
    }
}

static void note_progress(struct rfs_replica *replica, uint64_t routed_us)
{
    replica->progress_us = rfs_now_us();
    replica->fetch_latency_us =
        (3 * replica->fetch_latency_us + replica->progress_us - routed_us) / 4;
}

static void transferred(struct rfs_transfer *transfer)
{
    struct fetch *fetch = container_of(transfer, struct fetch, transfer);
    struct rfs_buffer *buffer = fetch->buffer;
    bool wholly_valid =
        (buffer->valid | transfer->verified) == rfs_blocks_between(0, transfer->length);
    bool went_well = transfer->outcome == RFS_TRANSFER_DONE;

    rfs_account_transfer(buffer, fetch->blocks, fetch->user.lease, fetch->step_us);
    fetch->transferring = false;
    mark_valid(fetch, transfer->verified);
    if (transfer->verified) {
        note_progress(fetch->user.lease->replica, fetch->routed_us);
        fetch->extent->file->progress_us = fetch->user.lease->replica->progress_us;
        if (!buffer->returned)
            rfs_caching_store(buffer, transfer->verified, &transfer->grant->sums);
    }
    fetch->client->counters.lease_expiries += !went_well && rfs_now_us() >= transfer->expires_us;
    rfs_lease_let_go(&fetch->user, went_well && !wholly_valid);
    if (!fetch->blocks) {
        end(fetch, 0);
        return;
    }
    /* Reads that now have all their blocks do not wait for the rest. */
    rfs_reads_notify(buffer, 0, 0, 0);
    try_again(fetch, transfer->outcome >= RFS_TRANSFER_CORRUPT);
}

/* The lease's source may have lost its standing while the request was on its way. */
static bool lease_serves(struct fetch *fetch)
{
    const struct rfs_lease *lease = fetch->user.lease;

    if (!lease->source || !rfs_source_proven(lease->source) || !rfs_source_reachable(lease->source))
        return false;
    if (rfs_extent_accept(fetch->extent, &lease->grant.sums.hash))
        return true;
    rfs_source_mark_different(lease->source);
    return false;
}

static void start_transfer(struct fetch *fetch)
{
    const struct rfs_lease *lease = fetch->user.lease;

    fetch->transfer = (struct rfs_transfer){
        .buffer = fetch->buffer->data,
        .length = rfs_extent_size(fetch->extent),
        .blocks = fetch->blocks,
        .grant = &lease->grant,
        .leased_us = lease->asked_us,
        .expires_us = lease->expires_us,
        .urgent = fetch->urgent,
        .movable = rfs_source_has_alternate(lease->source),
        .done = transferred,
    };
    fetch->transferring = true;
    fetch->step_us = rfs_now_us();
    fetch->was_posted = true;
    rfs_peer_submit(&lease->replica->peer, &fetch->transfer);
}

static void lease_answered(struct rfs_lease_user *user, const struct rfs_error *error)
{
    struct fetch *fetch = container_of(user, struct fetch, user);
    /* One refusal counts once, however many fetches share the lease. */
    bool disk_error = error && !error->recoverable && error->code != ESTALE &&
                      fetch->extent->refused_lease != user->lease->asked_us;

    rfs_account_lease(fetch->buffer, fetch->blocks, user->lease);
    if (!error && lease_serves(fetch)) {
        start_transfer(fetch);
        return;
    }
    fetch->extent->refused_lease = user->lease->asked_us;
    rfs_lease_let_go(user, false);
    try_again(fetch, disk_error ? DISK_ERROR_TRIES : 0);
}

static void route(struct fetch *fetch)
{
    struct rfs_source *source;

    rfs_path_probe_start(fetch->client);
    rfs_file_resume_sources(fetch->extent->file);
    fetch->routed_us = rfs_now_us();
    if (!fetch->waiting_since_us)
        fetch->waiting_since_us = fetch->routed_us;
    while ((source = rfs_file_choose_source(fetch->extent->file, fetch->extent->entry.key))) {
        if (rfs_lease_obtain(&fetch->user, source, fetch->extent,
                             fetch->urgent ? RFS_NEED_DEMAND : RFS_NEED_PREFETCH)) {
            end(fetch, -ENOMEM);
            return;
        }
        if (!fetch->user.lease->granted)
            return;
        if (lease_serves(fetch)) {
            start_transfer(fetch);
            return;
        }
        rfs_lease_let_go(&fetch->user, false);
    }
    end(fetch, -EAGAIN);
}

static struct fetch *next_throttled(struct rfs_client *client)
{
    RFS_LIST_EACH (&client->throttled, fetch, struct fetch, in_throttled) {
        if (fetch->urgent)
            return fetch;
    }
    return RFS_LIST_FIRST(&client->throttled, struct fetch, in_throttled);
}

static void release_throttled(struct rfs_timer *timer)
{
    struct rfs_client *client = container_of(timer, struct rfs_client, throttle_timer);
    uint64_t now = rfs_now_us();
    struct fetch *fetch;

    while ((fetch = next_throttled(client)) && client->throttled_until_us <= now) {
        uint64_t bytes = rfs_blocks_bytes(fetch->blocks, rfs_extent_size(fetch->extent));

        /* One without a source ends at once, and so uses none of the rate. */
        rfs_file_resume_sources(fetch->extent->file);
        if (rfs_file_choose_source(fetch->extent->file, fetch->extent->entry.key))
            client->throttled_until_us = rfs_max(client->throttled_until_us, now - BURST_US) +
                                         bytes * RFS_SECOND / client->settings->max_rate;
        rfs_account_throttling(fetch->buffer, fetch->blocks);
        rfs_list_remove(&fetch->in_throttled);
        route(fetch);
    }
    if (fetch)
        rfs_timer_start(client->loop, timer, client->throttled_until_us);
}

/* The rate is kept before a lease is asked for, so that no lease expires in the queue. */
static void go_to_network(struct fetch *fetch)
{
    struct rfs_client *client = fetch->client;

    if (client->settings->max_rate == RFS_OPTION_UNSET || !fetch->extent->file->opens) {
        route(fetch);
        return;
    }
    rfs_list_append(&client->throttled, &fetch->in_throttled);
    rfs_timer_soon(client->loop, &client->throttle_timer);
}

static void read_from_cache(struct rfs_cache_request *request)
{
    struct fetch *fetch = container_of(request, struct fetch, from_cache);
    struct rfs_extent *extent = fetch->extent;

    fetch->reading_cache = false;
    rfs_account_cache_read(fetch->buffer, fetch->blocks, fetch->step_us);
    /* After a failover the old entry may hold bytes that the new origin was never asked about. */
    if (request->blocks && fetch->origin_epoch == extent->file->origin_epoch &&
        rfs_extent_accept(extent, &request->sums.hash)) {
        fetch->client->counters.cache_bytes +=
            rfs_blocks_bytes(request->blocks, rfs_extent_size(extent));
        mark_valid(fetch, request->blocks);
    }
    if (!fetch->blocks || fetch->cancelled) {
        end(fetch, fetch->blocks ? -EAGAIN : 0);
        return;
    }
    rfs_reads_notify(fetch->buffer, 0, 0, 0);
    go_to_network(fetch);
}

static void start(struct rfs_timer *timer)
{
    struct fetch *fetch = container_of(timer, struct fetch, start);
    struct rfs_extent *extent = fetch->extent;

    fetch->step_us = rfs_now_us();
    fetch->origin_epoch = extent->file->origin_epoch;
    fetch->from_cache = (struct rfs_cache_request){ .extent = extent->entry.key,
                                                    .blocks = fetch->blocks,
                                                    .buffer = fetch->buffer->data,
                                                    .done = read_from_cache };
    fetch->reading_cache = rfs_caching_read(extent->file, &fetch->from_cache);
    if (!fetch->reading_cache)
        go_to_network(fetch);
}

/* What is asked of one buffer in one turn of the loop is fetched together. */
static struct fetch *unstarted_fetch(struct rfs_buffer *buffer, bool urgent)
{
    struct rfs_client *client = buffer->extent->file->client;
    struct fetch *fetch;

    RFS_LIST_EACH (&buffer->fetches, known, struct fetch, in_buffer) {
        if (rfs_list_linked(&known->start.in_loop) && known->urgent == urgent)
            return known;
    }
    fetch = malloc(sizeof(*fetch));
    if (!fetch)
        return NULL;
    *fetch = (struct fetch){
        .client = client,
        .buffer = rfs_buffer_hold(buffer),
        .extent = buffer->extent,
        .start.fire = start,
        .urgent = urgent,
        .prefetched = !urgent && !buffer->returned,
        .user.answered = lease_answered,
    };
    rfs_list_append(&buffer->fetches, &fetch->in_buffer);
    rfs_timer_soon(client->loop, &fetch->start);
    client->fetch_count++;
    return fetch;
}

int rfs_fetch_blocks(struct rfs_buffer *buffer, uint32_t blocks, bool urgent)
{
    uint32_t missing = blocks & ~buffer->valid & ~buffer->coming;
    struct fetch *fetch;

    RFS_LIST_EACH (&buffer->fetches, under_way, struct fetch, in_buffer) {
        if (!urgent || !(under_way->blocks & blocks))
            continue;
        under_way->urgent = true;
        if (under_way->transferring)
            rfs_peer_hurry(&under_way->user.lease->replica->peer, &under_way->transfer);
        else if (under_way->user.lease)
            rfs_lease_hurry(under_way->user.lease);
    }
    if (!missing)
        return 0;
    fetch = unstarted_fetch(buffer, urgent);
    if (!fetch)
        return -ENOMEM;
    fetch->blocks |= missing;
    buffer->coming |= missing;
    return 0;
}

uint64_t rfs_fetches_stuck_since(const struct rfs_buffer *buffer, uint32_t blocks)
{
    RFS_LIST_EACH (&buffer->fetches, fetch, struct fetch, in_buffer) {
        if (!(fetch->blocks & blocks) || !fetch->user.lease)
            continue;
        /* Stripes queue behind other files' too; a lease, for this file's disk. */
        return rfs_max(fetch->waiting_since_us, fetch->transferring
                                                    ? fetch->user.lease->replica->progress_us
                                                    : buffer->extent->file->progress_us);
    }
    return 0;
}

void rfs_fetches_cancel(struct rfs_buffer *buffer)
{
    RFS_LIST_EACH (&buffer->fetches, fetch, struct fetch, in_buffer) {
        fetch->cancelled = true;
        if (fetch->transferring || fetch->reading_cache)
            continue;
        rfs_timer_stop(&fetch->start);
        rfs_lease_let_go(&fetch->user, false);
        end(fetch, -EAGAIN);
    }
}

enum rfs_cause rfs_fetches_obstacle(const struct rfs_buffer *buffer, uint32_t blocks,
                                    const struct rfs_replica **replica)
{
    RFS_LIST_EACH (&buffer->fetches, fetch, struct fetch, in_buffer) {
        if (!(fetch->blocks & blocks) || rfs_list_linked(&fetch->start.in_loop))
            continue;
        if (!fetch->user.lease)
            return rfs_list_linked(&fetch->in_throttled) ? RFS_CAUSE_MAX_RATE
                                                         : RFS_CAUSE_CACHE_DISK;
        *replica = fetch->user.lease->replica;
        return fetch->transferring ? RFS_CAUSE_NETWORK : RFS_CAUSE_SERVER_DISK;
    }
    return RFS_CAUSE_DELIVERY;
}

static struct fetch *find_forsaken(struct rfs_replica *replica, uint64_t before_us)
{
    RFS_LIST_EACH (&replica->leases, lease, struct rfs_lease, in_replica) {
        RFS_LIST_EACH (&lease->waiters, user, struct rfs_lease_user, in_waiters) {
            struct fetch *fetch = container_of(user, struct fetch, user);

            if (user->answered == lease_answered && rfs_list_empty(&fetch->buffer->waiters) &&
                rfs_max(fetch->waiting_since_us, fetch->extent->file->progress_us) < before_us)
                return fetch;
        }
    }
    return NULL;
}

void rfs_fetches_drop_stuck(struct rfs_client *client, uint64_t before_us)
{
    for (size_t i = 0; i < client->replicas.count; i++) {
        struct fetch *fetch = find_forsaken(client->replicas.each[i], before_us);

        if (!fetch)
            continue;
        rfs_lease_let_go(&fetch->user, false);
        end(fetch, -EAGAIN);
        return;
    }
}

void rfs_fetches_abandon(struct rfs_file *file)
{
    RFS_LIST_EACH (&file->client->throttled, fetch, struct fetch, in_throttled) {
        if (fetch->extent->file == file)
            end(fetch, -EAGAIN);
    }
}

void rfs_fetches_init(struct rfs_client *client)
{
    rfs_list_init(&client->throttled);
    client->throttle_timer.fire = release_throttled;
}
