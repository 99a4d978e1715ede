#include "fs/client/io/fetch.h"

#include "fs/cache/cache.h"
#include "fs/client/core/context.h"
#include "fs/client/file/comparison.h"
#include "fs/client/file/home.h"
#include "fs/client/file/source_health.h"
#include "fs/client/io/cache_patience.h"
#include "fs/client/io/charge.h"
#include "fs/client/names/model.h"

#include <errno.h>
#include <stdlib.h>

/* A read fails after this many tries of its extent without a good block. A wrong checksum or a
 * fatal completion counts as one try, and an error of the server's disk as several. */
enum { MAX_BAD_TRIES = 16, DISK_ERROR_TRIES = 6 };

/* How much unused time max_rate lets a burst make up. */
#define BURST_US (20 * RFS_MILLISECOND)

/* How often the paths are checked for silence, while anything is being fetched. */
#define PATH_PROBE_EVERY_US (100 * RFS_MILLISECOND)

#define CACHE_CHECK_EVERY_US (50 * RFS_MILLISECOND)

/* A fetch goes through these states in order, and may skip any but the first. After a failure it
 * goes back to LEASING, or to a cache that it has passed over. While it is LEASING without a lease,
 * it waits for its home to open the file. */
enum state { UNSTARTED, READING_CACHE, THROTTLED, LEASING, TRANSFERRING };

struct fetch {
    struct rfs_client *client;
    struct rfs_buffer *buffer;
    struct rfs_extent *extent;
    struct rfs_list in_all;
    struct rfs_list in_buffer;
    struct rfs_list in_throttled;
    struct rfs_list in_waiting; /* in its file's `waiting_fetches` */
    struct rfs_list in_on_cache;
    struct rfs_timer start;
    enum state state;
    uint32_t blocks; /* still to come */
    bool urgent;
    bool prefetched;
    bool was_posted; /* READs were posted since the last good block */
    bool cancelled;
    bool passed_cache_over;
    uint32_t origin_epoch;
    uint64_t routed_us;
    uint64_t step_us;    /* when it began to read from the cache, or to transfer */
    uint64_t awaited_us; /* since when a reader is seen to wait for the cache, or 0 */
    struct rfs_cache_request from_cache;
    struct rfs_lease_user user;
    struct rfs_transfer transfer;
};

static void route(struct fetch *fetch);
static bool read_cache(struct fetch *fetch);

static struct rfs_replica *replica_of(const struct fetch *fetch)
{
    return rfs_lease_replica(fetch->user.lease);
}

/* `result` is for the blocks that did not come: -EAGAIN if a later source may still have them. */
static void end(struct fetch *fetch, int result)
{
    const struct rfs_fetch_outcome outcome = { fetch->blocks, result };
    struct rfs_buffer *buffer = fetch->buffer;

    assert(!fetch->user.lease && (result == 0) == (fetch->blocks == 0));
    assert((buffer->coming & fetch->blocks) == fetch->blocks);
    rfs_list_remove(&fetch->in_all);
    rfs_list_remove(&fetch->in_buffer);
    rfs_list_remove(&fetch->in_throttled);
    rfs_list_remove(&fetch->in_waiting);
    buffer->coming &= ~fetch->blocks;
    fetch->client->fetches->count--;
    rfs_buffer_wake_waiters(buffer, &outcome);
    rfs_buffer_unpin(buffer);
    free(fetch);
}

static void copy_sums(struct rfs_extent_sums *to, const struct rfs_extent_sums *from,
                      uint32_t blocks)
{
    to->hash = from->hash;
    for (unsigned block = 0; block < RFS_EXTENT_BLOCKS; block++) {
        if (blocks >> block & 1)
            to->blocks[block] = from->blocks[block];
    }
}

static void mark_valid(struct fetch *fetch, uint32_t blocks, const struct rfs_extent_sums *sums)
{
    if (!blocks)
        return;
    if (fetch->buffer->sums)
        copy_sums(fetch->buffer->sums, sums, blocks);
    rfs_buffer_note_fetched(fetch->buffer, blocks, fetch->prefetched);
    fetch->blocks &= ~blocks;
    fetch->extent->bad_tries = 0;
    rfs_replica_set_clear(&fetch->extent->failed_disks);
    fetch->client->fetches->progress_us = rfs_now_us();
    fetch->was_posted = false;
}

static void try_again(struct fetch *fetch, unsigned bad_tries)
{
    struct rfs_extent *extent = fetch->extent;
    bool has_failed = fetch->was_posted || !rfs_replica_set_is_empty(&extent->failed_disks);

    extent->bad_tries += bad_tries;
    if (extent->bad_tries >= MAX_BAD_TRIES) {
        extent->bad_tries = 0;
        rfs_replica_set_clear(&extent->failed_disks);
        end(fetch, -EIO);
    } else if (fetch->cancelled || (has_failed && rfs_list_empty(&fetch->buffer->waiters))) {
        end(fetch, -EAGAIN);
    } else {
        route(fetch);
    }
}

/* The READs have ended, with all blocks or not: the lease may have expired, or the server may have
 * lost its last link. The missing blocks are then routed again, perhaps to another source. */
static void transfer_done(struct rfs_transfer *transfer)
{
    struct fetch *fetch = container_of(transfer, struct fetch, transfer);
    struct rfs_client *client = fetch->client;
    struct rfs_buffer *buffer = fetch->buffer;
    struct rfs_replica *replica = replica_of(fetch);
    bool wholly_valid =
        (buffer->valid | transfer->verified) == rfs_blocks_between(0, transfer->length);
    bool went_well = transfer->outcome == RFS_TRANSFER_DONE;
    uint64_t now = rfs_now_us();
    uint64_t linked_us = rfs_pool_linking_until_us(&replica->peer.pool, now);

    assert(fetch->state == TRANSFERRING);
    fetch->state = LEASING;
    rfs_histogram_add(&client->account.transfers, now - fetch->step_us);
    rfs_charge_waiters(buffer, fetch->blocks, RFS_CAUSE_NETWORK, replica);
    mark_valid(fetch, transfer->verified, &transfer->grant->sums);
    if (transfer->verified) {
        uint64_t since_us = rfs_max(fetch->routed_us, linked_us);

        replica->fetch_latency_us = (3 * replica->fetch_latency_us + now - since_us) / 4;
        replica->progress_us = now;
        fetch->extent->file->progress_us = now;
        if (!buffer->returned || buffer->sums)
            RFS_RAISE(client, blocks_fetched, buffer, transfer->verified, &transfer->grant->sums);
    }
    /* A lease from before its link may lack the link's key. That is no failure: prefetch goes on.
     */
    if (transfer->outcome == RFS_TRANSFER_NEEDS_LEASE && transfer->leased_us < linked_us)
        fetch->was_posted = false;
    client->counters.lease_expiries += !went_well && now >= transfer->expires_us;
    rfs_lease_put(&fetch->user, went_well && !wholly_valid);
    if (!fetch->blocks) {
        end(fetch, 0);
        return;
    }
    /* Reads that now have all their blocks do not wait for the rest. */
    rfs_buffer_wake_waiters(buffer, &(struct rfs_fetch_outcome){ 0 });
    try_again(fetch,
              transfer->outcome == RFS_TRANSFER_CORRUPT || transfer->outcome == RFS_TRANSFER_FATAL);
}

/* Starts the READs under a granted lease. Returns false if the lease is of no use: its source may
 * have failed while the request was on its way, or may have other bytes. */
static bool start_transfer(struct fetch *fetch)
{
    const struct rfs_lease *lease = fetch->user.lease;
    struct rfs_source *source = rfs_lease_source(lease);

    assert(fetch->state == LEASING && lease->granted);
    if (!source || !rfs_source_proven(source) || !rfs_source_reachable(source))
        return false;
    if (!rfs_extent_accept(fetch->extent, &lease->grant.sums.hash)) {
        rfs_source_mark_different(source);
        return false;
    }
    fetch->transfer = (struct rfs_transfer){
        .buffer = fetch->buffer->data,
        .length = rfs_extent_size(fetch->extent),
        .blocks = fetch->blocks,
        .grant = &lease->grant,
        .leased_us = lease->asked_us,
        .expires_us = lease->expires_us,
        .urgent = fetch->urgent,
        .movable = rfs_source_has_alternate(source),
        .done = transfer_done,
    };
    fetch->state = TRANSFERRING;
    fetch->step_us = rfs_now_us();
    fetch->was_posted = true;
    rfs_peer_submit(&source->replica->peer, &fetch->transfer);
    return true;
}

/* Whether the source is proven, or a failover may yet make it so. */
static bool may_serve(const struct rfs_source *source)
{
    const struct rfs_model *model = source->file->node->parent->directory->model;

    return rfs_source_proven(source) ||
           (rfs_source_may_match(source) && !source->being_written && !source->disk_errors &&
            !source->file->node->superseded_us && !(model && model->stranded));
}

/* Errors of some disks must not fail a read while another disk may still have the extent. Relays
 * share their origin's disks, so a few of them speak for all. */
static unsigned count_disk_error(struct rfs_extent *extent, const struct rfs_replica *replica)
{
    if (!rfs_replica_set_add(&extent->failed_disks, replica) ||
        (rfs_replica_is_relay(replica) &&
         rfs_replica_set_count(&extent->failed_disks) >= RFS_FEW_SERVERS))
        return DISK_ERROR_TRIES;
    RFS_LIST_EACH (&extent->file->sources, source, struct rfs_source, in_file) {
        if (may_serve(source) && source->replica->peer.has_path &&
            !rfs_replica_set_has(&extent->failed_disks, source->replica))
            return 0;
    }
    return DISK_ERROR_TRIES;
}

static void lease_answered(struct rfs_lease_user *user, const struct rfs_error *error)
{
    struct fetch *fetch = container_of(user, struct fetch, user);
    /* One refusal counts once, however many fetches share the lease. */
    bool disk_error = error && !error->recoverable && error->code != ESTALE &&
                      fetch->extent->refused_lease != user->lease->asked_us;
    unsigned bad_tries = disk_error ? count_disk_error(fetch->extent, replica_of(fetch)) : 0;

    rfs_charge_lease(fetch->buffer, fetch->blocks, user->lease);
    if (!error && start_transfer(fetch))
        return;
    fetch->extent->refused_lease = user->lease->asked_us;
    rfs_lease_put(user, false);
    try_again(fetch, bad_tries);
}

/* On a thin link a transfer can take longer than `timeout`, so its bytes count as they arrive. */
static void note_slow_progress(const struct fetch *fetch)
{
    struct rfs_replica *replica = replica_of(fetch);
    struct rfs_file *file = fetch->extent->file;
    uint64_t thin_us = replica->peer.pool.thin_us;

    if (rfs_now_us() >= fetch->transfer.expires_us)
        return;
    replica->progress_us = rfs_max(replica->progress_us, thin_us);
    file->progress_us = rfs_max(file->progress_us, thin_us);
}

static bool has_had_thin_link(const struct rfs_replicas *replicas, uint64_t since_us)
{
    for (size_t i = 0; i < replicas->count; i++) {
        if (replicas->each[i]->peer.pool.thin_us > since_us)
            return true;
    }
    return false;
}

static void probe_paths(struct rfs_timer *timer)
{
    struct rfs_fetches *fetches = container_of(timer, struct rfs_fetches, path_probe_timer);

    if (has_had_thin_link(fetches->client->replicas, fetches->probed_us)) {
        RFS_LIST_EACH (&fetches->all, fetch, struct fetch, in_all) {
            if (fetch->state == TRANSFERRING)
                note_slow_progress(fetch);
        }
    }
    fetches->probed_us = rfs_now_us();
    rfs_replicas_probe_paths(fetches->client->replicas);
    if (fetches->count)
        rfs_timer_start(fetches->client->loop, timer,
                        rfs_next_tick_us(rfs_now_us(), PATH_PROBE_EVERY_US));
}

/* Chooses a source, and gets a lease from it. Without a source, the fetch ends. */
static void route(struct fetch *fetch)
{
    struct rfs_client *client = fetch->client;
    struct rfs_extent *extent = fetch->extent;
    struct rfs_source *source;

    fetch->state = LEASING;
    fetch->routed_us = rfs_now_us();
    rfs_timer_advance(client->loop, &client->fetches->path_probe_timer,
                      fetch->routed_us + PATH_PROBE_EVERY_US);
    while ((source = rfs_file_choose_source(extent->file, extent->entry.key))) {
        if (source->state == RFS_SOURCE_ASKING) {
            /* Reviews then go on for as long as any fetch waits. */
            if (rfs_list_empty(&extent->file->waiting_fetches))
                rfs_timer_advance(client->loop, &extent->file->review,
                                  fetch->routed_us + RFS_REVIEW_EVERY_US);
            rfs_list_append(&extent->file->waiting_fetches, &fetch->in_waiting);
            return;
        }
        if (rfs_lease_obtain(&fetch->user, &source->remote, extent->entry.key, &extent->lease,
                             fetch->urgent ? RFS_NEED_DEMAND : RFS_NEED_PREFETCH)) {
            end(fetch, -ENOMEM);
            return;
        }
        if (!fetch->user.lease->granted || start_transfer(fetch))
            return;
        rfs_lease_put(&fetch->user, false);
    }
    if (!fetch->passed_cache_over || !extent->file->opens || !read_cache(fetch))
        end(fetch, -EAGAIN);
}

static struct fetch *next_throttled(struct rfs_fetches *fetches)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that an ended fetch left the list. */
    RFS_LIST_EACH (&fetches->throttled, fetch, struct fetch, in_throttled) {
        if (fetch->urgent)
            return fetch;
    }
    return RFS_LIST_FIRST(&fetches->throttled, struct fetch, in_throttled);
}

static void release_throttled(struct rfs_timer *timer)
{
    struct rfs_client *client = container_of(timer, struct rfs_fetches, throttle_timer)->client;
    struct rfs_fetches *fetches = client->fetches;
    uint64_t now = rfs_now_us();
    struct fetch *fetch;

    while ((fetch = next_throttled(fetches)) && fetches->throttled_until_us <= now) {
        uint64_t bytes = rfs_blocks_bytes(fetch->blocks, rfs_extent_size(fetch->extent));

        /* A fetch without a source ends at once, and so uses none of the rate. */
        if (rfs_file_choose_source(fetch->extent->file, fetch->extent->entry.key))
            fetches->throttled_until_us = rfs_max(fetches->throttled_until_us, now - BURST_US) +
                                          bytes * RFS_SECOND / client->settings->max_rate;
        rfs_charge_waiters(fetch->buffer, fetch->blocks, RFS_CAUSE_MAX_RATE, NULL);
        rfs_list_remove(&fetch->in_throttled);
        route(fetch);
    }
    if (fetch)
        rfs_timer_start(client->loop, timer, fetches->throttled_until_us);
}

/* max_rate holds a fetch back before it asks for a lease, so that no lease expires meanwhile. */
static void go_to_network(struct fetch *fetch)
{
    struct rfs_client *client = fetch->client;

    if (client->settings->max_rate == RFS_OPTION_UNSET || !fetch->extent->file->opens) {
        route(fetch);
        return;
    }
    fetch->state = THROTTLED;
    rfs_list_append(&client->fetches->throttled, &fetch->in_throttled);
    rfs_timer_soon(client->loop, &client->fetches->throttle_timer);
}

static void leave_cache(struct fetch *fetch)
{
    assert(fetch->state == READING_CACHE);
    fetch->state = LEASING;
    rfs_list_remove(&fetch->in_on_cache);
    rfs_histogram_add(&fetch->client->account.cache_reads, rfs_now_us() - fetch->step_us);
    rfs_charge_waiters(fetch->buffer, fetch->blocks, RFS_CAUSE_CACHE_DISK, NULL);
}

static void cache_read_done(struct rfs_cache_request *request)
{
    struct fetch *fetch = container_of(request, struct fetch, from_cache);
    struct rfs_extent *extent = fetch->extent;

    leave_cache(fetch);
    /* After a failover the old entry may hold bytes that the new origin was never asked about. */
    if (request->blocks && fetch->origin_epoch == extent->file->origin_epoch &&
        rfs_extent_accept(extent, &request->sums.hash)) {
        fetch->client->counters.cache_bytes +=
            rfs_blocks_bytes(request->blocks, rfs_extent_size(extent));
        mark_valid(fetch, request->blocks, &request->sums);
    }
    if (!fetch->blocks || fetch->cancelled) {
        end(fetch, fetch->blocks ? -EAGAIN : 0);
        return;
    }
    rfs_buffer_wake_waiters(fetch->buffer, &(struct rfs_fetch_outcome){ 0 });
    go_to_network(fetch);
}

static bool read_cache(struct fetch *fetch)
{
    struct rfs_fetches *fetches = fetch->client->fetches;
    struct rfs_file *file = fetch->extent->file;

    fetch->passed_cache_over = false;
    fetch->awaited_us = 0;
    fetch->step_us = rfs_now_us();
    fetch->origin_epoch = file->origin_epoch;
    fetch->from_cache = (struct rfs_cache_request){ .extent = fetch->extent->entry.key,
                                                    .blocks = fetch->blocks,
                                                    .buffer = fetch->buffer->data,
                                                    .done = cache_read_done };
    /* The bytes that replaced an overwritten file's go into the same cache entry. */
    if (!file->cache_entry || file->overwritten ||
        !rfs_cache_read(file->cache_entry, &fetch->from_cache))
        return false;
    fetch->state = READING_CACHE;
    rfs_list_append(&fetches->on_cache, &fetch->in_on_cache);
    rfs_timer_advance(fetch->client->loop, &fetches->cache_timer,
                      fetch->step_us + CACHE_CHECK_EVERY_US);
    return true;
}

/* Returns false if the cache is about to answer. */
static bool cancel_cache_read(struct fetch *fetch)
{
    if (!rfs_cache_cancel_read(&fetch->from_cache))
        return false;
    leave_cache(fetch);
    return true;
}

static void check_cache_read(struct fetch *fetch)
{
    enum rfs_cache_verdict verdict =
        rfs_judge_cache_read(fetch->buffer, fetch->urgent, &fetch->awaited_us);

    if (verdict == RFS_WAIT_FOR_CACHE || !cancel_cache_read(fetch))
        return;
    if (verdict == RFS_GIVE_BLOCKS_UP) {
        end(fetch, -EAGAIN);
        return;
    }
    fetch->passed_cache_over = true;
    go_to_network(fetch);
}

static void check_cache_reads(struct rfs_timer *timer)
{
    struct rfs_fetches *fetches = container_of(timer, struct rfs_fetches, cache_timer);
    struct rfs_list unchecked;
    struct fetch *fetch;

    rfs_list_take_all(&unchecked, &fetches->on_cache);
    while ((fetch = RFS_LIST_POP(&unchecked, struct fetch, in_on_cache))) {
        rfs_list_append(&fetches->on_cache, &fetch->in_on_cache);
        check_cache_read(fetch);
    }
    if (!rfs_list_empty(&fetches->on_cache))
        rfs_timer_advance(fetches->client->loop, timer, rfs_now_us() + CACHE_CHECK_EVERY_US);
}

static void start(struct rfs_timer *timer)
{
    struct fetch *fetch = container_of(timer, struct fetch, start);

    fetch->passed_cache_over = rfs_file_cache_is_stalled(fetch->extent->file);
    if (fetch->passed_cache_over || !read_cache(fetch))
        go_to_network(fetch);
}

/* What is asked of one buffer in one turn of the loop is fetched together. */
static struct fetch *unstarted_fetch(struct rfs_buffer *buffer, bool urgent)
{
    struct rfs_client *client = buffer->extent->file->client;
    struct fetch *fetch;

    RFS_LIST_EACH (&buffer->fetches, known, struct fetch, in_buffer) {
        if (known->state == UNSTARTED && known->urgent == urgent)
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
    rfs_list_append(&client->fetches->all, &fetch->in_all);
    client->fetches->count++;
    return fetch;
}

int rfs_fetch_blocks(struct rfs_buffer *buffer, uint32_t blocks, bool urgent)
{
    uint32_t missing = blocks & ~buffer->valid & ~buffer->coming;
    struct fetch *fetch;

    assert(buffer->pins > 0 && buffer->extent->file->opens > 0);
    assert(!(blocks & ~rfs_blocks_between(0, rfs_extent_size(buffer->extent))));
    RFS_LIST_EACH (&buffer->fetches, under_way, struct fetch, in_buffer) {
        if (!urgent || !(under_way->blocks & blocks))
            continue;
        under_way->urgent = true;
        if (under_way->state == TRANSFERRING)
            rfs_peer_hurry(&replica_of(under_way)->peer, &under_way->transfer);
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

uint64_t rfs_fetches_advanced_us(const struct rfs_buffer *buffer, uint32_t blocks)
{
    RFS_LIST_EACH (&buffer->fetches, fetch, struct fetch, in_buffer) {
        if (!(fetch->blocks & blocks))
            continue;
        if (fetch->state == THROTTLED)
            return rfs_now_us();
        /* READs queue behind those of other files, so any progress of the server counts for them.
         * A lease waits for this file's disk, so only this file's progress counts. */
        if (fetch->state == TRANSFERRING)
            return replica_of(fetch)->progress_us;
    }
    return 0;
}

void rfs_fetches_cancel(struct rfs_buffer *buffer)
{
    assert(buffer->returned && buffer->pins > 0);
    RFS_LIST_EACH (&buffer->fetches, fetch, struct fetch, in_buffer) {
        fetch->cancelled = true;
        if (fetch->state == TRANSFERRING ||
            (fetch->state == READING_CACHE && !cancel_cache_read(fetch)))
            continue;
        rfs_timer_stop(&fetch->start);
        rfs_lease_put(&fetch->user, false);
        end(fetch, -EAGAIN);
    }
}

enum rfs_cause rfs_fetches_obstacle(const struct rfs_buffer *buffer, uint32_t blocks,
                                    const struct rfs_replica **replica)
{
    static const enum rfs_cause causes[] = {
        [READING_CACHE] = RFS_CAUSE_CACHE_DISK,
        [THROTTLED] = RFS_CAUSE_MAX_RATE,
        [LEASING] = RFS_CAUSE_SERVER_DISK,
        [TRANSFERRING] = RFS_CAUSE_NETWORK,
    };

    RFS_LIST_EACH (&buffer->fetches, fetch, struct fetch, in_buffer) {
        if (!(fetch->blocks & blocks) || fetch->state == UNSTARTED)
            continue;
        if (fetch->user.lease)
            *replica = replica_of(fetch);
        return causes[fetch->state];
    }
    return RFS_CAUSE_DELIVERY;
}

static bool is_stalled(const struct fetch *fetch)
{
    return fetch->state == LEASING && !fetch->buffer->returned &&
           (rfs_file_is_stalled(fetch->extent->file) ||
            (rfs_list_empty(&fetch->buffer->waiters) &&
             rfs_now_us() - rfs_max(fetch->routed_us, fetch->extent->file->progress_us) >=
                 RFS_SECOND));
}

void rfs_fetches_drop_stalled(struct rfs_fetches *fetches, size_t kept)
{
    /* With no room for even one whole read, a disk that crawls must still get to finish it. */
    uint64_t least_wait_us = kept < 2 ? 5 * RFS_SECOND : 0;
    struct rfs_list unchecked;
    struct fetch *fetch;

    rfs_list_take_all(&unchecked, &fetches->all);
    while ((fetch = RFS_LIST_POP(&unchecked, struct fetch, in_all))) {
        rfs_list_append(&fetches->all, &fetch->in_all);
        if (!is_stalled(fetch))
            continue;
        if (!rfs_list_empty(&fetch->buffer->waiters) &&
            (kept || rfs_now_us() - fetch->routed_us < least_wait_us)) {
            kept -= kept > 0;
            continue;
        }
        rfs_lease_put(&fetch->user, false);
        end(fetch, -EAGAIN);
    }
}

static void route_waiting(struct rfs_observer *observer, struct rfs_file *file)
{
    struct rfs_list waiting;
    struct fetch *fetch;

    (void)observer;
    rfs_list_take_all(&waiting, &file->waiting_fetches);
    while ((fetch = RFS_LIST_POP(&waiting, struct fetch, in_waiting)))
        route(fetch);
}

/* Fetches in the other states end by themselves, now that the file has no source. */
static void file_closed(struct rfs_observer *observer, struct rfs_file *file)
{
    struct rfs_fetches *fetches = container_of(observer, struct rfs_fetches, observer);

    RFS_LIST_EACH (&fetches->throttled, fetch, struct fetch, in_throttled) {
        if (fetch->extent->file == file)
            end(fetch, -EAGAIN);
    }
    route_waiting(observer, file);
}

void rfs_fetches_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .file_reviewed = route_waiting,
                                                 .file_closed = file_closed };
    struct rfs_fetches *fetches = client->fetches;

    fetches->client = client;
    rfs_list_init(&fetches->all);
    rfs_list_init(&fetches->throttled);
    rfs_list_init(&fetches->on_cache);
    fetches->cache_timer.fire = check_cache_reads;
    fetches->throttle_timer.fire = release_throttled;
    fetches->path_probe_timer.fire = probe_paths;
    rfs_observer_attach(&fetches->observer, client, &ops);
}

void rfs_fetches_finish(struct rfs_client *client)
{
    struct rfs_fetches *fetches = client->fetches;

    while (fetches->count)
        rfs_loop_turn(client->loop);
    rfs_timer_stop(&fetches->throttle_timer);
    rfs_timer_stop(&fetches->path_probe_timer);
    rfs_timer_stop(&fetches->cache_timer);
}
