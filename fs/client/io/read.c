#include "fs/client/io/read.h"

#include "common/units.h"
#include "fs/client/core/context.h"
#include "fs/client/core/deadline.h"
#include "fs/client/io/charge.h"
#include "fs/client/io/fetch.h"

#include <errno.h>

#define WATCH_EVERY_US (50 * RFS_MILLISECOND)
/* A server that has been asked gets this long, however short the timeout or old the request. */
#define MIN_TIMEOUT_US RFS_SECOND

/* For this long after another file found no buffer, stalled files keep to their part. */
#define SHORTAGE_LASTS_US (10 * RFS_SECOND)

/* What holds the read up now. Sets *replica if the read waits for one. */
static enum rfs_cause obstacle_of(const struct rfs_read *read, const struct rfs_replica **replica)
{
    if (read->parked)
        return RFS_CAUSE_OUTAGE;
    if (read->part_count && !read->parts[0].buffer)
        return RFS_CAUSE_BUFFERS;
    for (int i = 0; i < read->part_count; i++) {
        const struct rfs_read_part *part = &read->parts[i];
        uint32_t missing = part->buffer ? part->waiter.blocks & ~part->buffer->valid : 0;

        if (missing)
            return rfs_fetches_obstacle(part->buffer, missing, replica);
    }
    return RFS_CAUSE_DELIVERY;
}

/* Charges the read's time so far to its obstacle. Call this before the obstacle changes. */
static void charge(struct rfs_read *read)
{
    const struct rfs_replica *replica = NULL;
    struct rfs_account *account;
    enum rfs_cause cause;
    double share_us;

    if (!read->wait)
        return;
    account = &read->file->client->account;
    cause = obstacle_of(read, &replica);
    share_us = rfs_wait_collect(account, read->wait, rfs_now_us());
    rfs_charge(account, cause, replica, share_us);
    if (cause == RFS_CAUSE_SERVER_DISK)
        read->wait->presumed_us += share_us;
}

void rfs_read_set_wait(struct rfs_read *read, struct rfs_wait *wait)
{
    read->wait = wait;
    for (int i = 0; i < read->part_count; i++)
        read->parts[i].waiter.wait = wait;
}

static void unpin(struct rfs_read *read)
{
    for (int i = 0; i < read->part_count; i++) {
        struct rfs_read_part *part = &read->parts[i];

        rfs_list_remove(&part->waiter.in_buffer);
        if (part->buffer)
            rfs_buffer_unpin(part->buffer);
        part->buffer = NULL;
    }
}

void rfs_read_release(struct rfs_read *read)
{
    charge(read);
    rfs_read_set_wait(read, NULL);
    rfs_list_remove(&read->in_all);
    rfs_list_remove(&read->in_queue);
    unpin(read);
}

bool rfs_read_holds_up_none(const struct rfs_read *read)
{
    const struct rfs_buffers *buffers = read->file->client->buffers;

    return !buffers->room_wanted && 2 * buffers->pinned < rfs_buffers_prefetch_room(buffers);
}

static void fail(struct rfs_read *read, int result)
{
    rfs_read_release(read);
    read->done(read, result);
}

static void time_out(struct rfs_read *read)
{
    char path[PATH_MAX];
    struct rfs_error error;

    if (read->reader == RFS_READER_INTERNAL || read->repeats) {
        fail(read, -EIO);
        return;
    }
    rfs_node_path(read->file->node, NULL, path);
    rfs_fail(&error, RFS_NETWORK, EIO,
             "a read of %s fails: no server that has the file could be read for %s (the 'timeout' "
             "option%s)",
             path, rfs_time_text(read->file->client->settings->timeout_us).text,
             read->follows_open ? ", counted from its open" : "");
    rfs_error_report(&error);
    for (size_t i = 0; i < RFS_COUNT_OF(read->parts) && read->parts[i].extent; i++)
        read->parts[i].extent->failed_us = rfs_now_us();
    fail(read, -EIO);
}

static bool is_ready(const struct rfs_read *read)
{
    for (int i = 0; i < read->part_count; i++) {
        if (read->parts[i].waiter.blocks & ~read->parts[i].buffer->valid)
            return false;
    }
    return true;
}

static void deliver(struct rfs_read *read)
{
    /* With several direct readers, another is likely to ask for the same bytes. */
    bool used_up = read->reader == RFS_READER_PAGE_CACHE ||
                   (read->reader == RFS_READER_DIRECT && rfs_file_reader_count(read->file) == 1);

    assert(rfs_list_linked(&read->in_all));
    rfs_list_remove(&read->in_all);
    for (int i = 0; i < read->part_count; i++) {
        struct rfs_read_part *part = &read->parts[i];

        rfs_list_remove(&part->waiter.in_buffer);
        read->data[i] = (struct iovec){ part->buffer->data + part->start, part->end - part->start };
        if (read->reader != RFS_READER_INTERNAL)
            rfs_buffer_note_delivered(part->buffer, part->waiter.blocks,
                                      used_up ? part->end - part->start : 0);
    }
    if (read->reader != RFS_READER_INTERNAL) {
        read->file->client->counters.delivered_bytes += read->length;
        read->file->client->counters.direct_bytes += read->into ? read->length : 0;
    }
    read->done(read, 0);
}

/* The time that the thing which the read waits for last moved on. */
static uint64_t note_advance(struct rfs_read *read)
{
    const struct rfs_fetches *fetches = read->file->client->fetches;
    /* Buffers that no fetch holds are about to be given back. */
    bool are_with_readers = !fetches->count && read->file->client->buffers->pinned;
    uint64_t advanced_us = 0;

    if (!read->parked && !read->parts[0].buffer && !rfs_file_is_stalled(read->file))
        advanced_us = are_with_readers || !rfs_list_empty(&fetches->throttled)
                          ? rfs_now_us()
                          : fetches->progress_us;
    for (int i = 0; i < read->part_count && read->parts[i].buffer; i++)
        advanced_us = rfs_max(advanced_us, rfs_fetches_advanced_us(read->parts[i].buffer,
                                                                   read->parts[i].waiter.blocks));
    read->advanced_us = rfs_max(read->advanced_us, advanced_us);
    return rfs_max(read->advanced_us, rfs_file_advanced_us(read->file));
}

static bool is_overdue(struct rfs_read *read)
{
    const struct rfs_client_settings *settings = read->file->client->settings;
    uint64_t advanced_us = note_advance(read);
    uint64_t least_us =
        read->parked ? rfs_min(settings->timeout_us, MIN_TIMEOUT_US) : MIN_TIMEOUT_US;

    if (read->repeats && (read->parked || rfs_file_is_stalled(read->file)))
        least_us = 0;
    return rfs_now_us() - read->started_us >= least_us &&
           rfs_is_overdue(settings, read->arrived_us, advanced_us);
}

static void park(struct rfs_read *read)
{
    if (rfs_file_lost(read->file)) {
        fail(read, -ESTALE);
        return;
    }
    unpin(read);
    read->parked = true;
    rfs_list_append(&read->file->parked_reads, &read->in_queue);
    rfs_file_review(read->file);
}

static void wake_part(struct rfs_buffer_waiter *waiter, const struct rfs_fetch_outcome *outcome)
{
    struct rfs_read_part *part = container_of(waiter, struct rfs_read_part, waiter);

    if (is_ready(part->read))
        deliver(part->read);
    else if (!(waiter->blocks & outcome->given_up))
        rfs_buffer_wait(part->buffer, waiter);
    else if (outcome->result == -EAGAIN)
        park(part->read);
    else
        fail(part->read, outcome->result);
}

static void fetch_missing(struct rfs_read *read)
{
    if (is_ready(read)) {
        deliver(read);
        return;
    }
    for (int i = 0; i < read->part_count; i++) {
        struct rfs_read_part *part = &read->parts[i];

        rfs_buffer_wait(part->buffer, &part->waiter);
        if (rfs_fetch_blocks(part->buffer, part->waiter.blocks, !read->background)) {
            fail(read, -ENOMEM);
            return;
        }
    }
}

/* Pins a buffer for every part, or for none, so that reads cannot each hold half of their need. */
static bool try_pin(struct rfs_read *read)
{
    struct rfs_buffers *buffers = read->file->client->buffers;
    struct rfs_timer *room_wanted = buffers->room_wanted;

    if (read->into) {
        assert(read->part_count == 1 && read->into->extent == read->parts[0].extent);
        read->parts[0].buffer = rfs_buffer_hold(read->into);
        return true;
    }
    /* Extents that have a buffer go first, or finding one for a part could take the other's. */
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < read->part_count; i++) {
            struct rfs_read_part *part = &read->parts[i];

            if (part->buffer || (pass == 0 && !part->extent->buffer))
                continue;
            part->buffer = rfs_buffer_pin(part->extent, false);
            if (part->buffer)
                continue;
            /* Giving back what was just taken frees nothing new, so it must wake no read. */
            buffers->room_wanted = NULL;
            unpin(read);
            buffers->room_wanted = room_wanted;
            return false;
        }
    }
    return true;
}

static bool has_buffers(const struct rfs_read *read)
{
    return read->into ||
           (read->parts[0].extent->buffer && read->parts[read->part_count - 1].extent->buffer);
}

/* The reads of a stalled file leave room for other files, once these have run short of it. */
static bool is_held_back(const struct rfs_read *read)
{
    const struct rfs_buffers *buffers = read->file->client->buffers;

    if (read->into || !rfs_file_is_stalled(read->file) || !buffers->refused_us ||
        rfs_now_us() - buffers->refused_us >= SHORTAGE_LASTS_US)
        return false;
    return !rfs_list_empty(&read->file->client->reads->starved) ||
           buffers->pinned >= rfs_max(rfs_buffers_stalled_room(buffers), 1);
}

static void feed_starved(struct rfs_timer *timer)
{
    struct rfs_reads *reads = container_of(timer, struct rfs_reads, feed_timer);
    struct rfs_read *read;

    while ((read = RFS_LIST_FIRST(&reads->starved, struct rfs_read, in_queue))) {
        charge(read);
        /* It must not keep a read of another file from finding that there is no room. */
        if (rfs_file_is_stalled(read->file)) {
            rfs_list_remove(&read->in_queue);
            rfs_list_append(&reads->held_back, &read->in_queue);
            continue;
        }
        note_advance(read);
        if (!try_pin(read))
            return;
        rfs_list_remove(&read->in_queue);
        fetch_missing(read);
    }
    reads->client->buffers->room_wanted = NULL;
}

/* A read passes the starved ones only if it needs no new buffer. */
static void attempt(struct rfs_read *read)
{
    struct rfs_client *client = read->file->client;

    assert(!read->parts[0].buffer && !rfs_list_linked(&read->in_queue));
    read->parked = false;
    if (is_held_back(read)) {
        rfs_list_append(&client->reads->held_back, &read->in_queue);
        return;
    }
    if ((has_buffers(read) || rfs_list_empty(&client->reads->starved)) && try_pin(read)) {
        fetch_missing(read);
        return;
    }
    rfs_list_append(&client->reads->starved, &read->in_queue);
    client->buffers->room_wanted = &client->reads->feed_timer;
}

static bool cut_into_parts(struct rfs_read *read)
{
    uint64_t end = read->offset + read->length;

    for (uint64_t at = read->offset; at < end; read->part_count++) {
        uint64_t base = at / RFS_EXTENT_SIZE * RFS_EXTENT_SIZE;
        uint64_t part_end = rfs_min(end, base + RFS_EXTENT_SIZE);
        struct rfs_extent *extent = rfs_file_extent(read->file, at / RFS_EXTENT_SIZE);

        if (!extent)
            return false;
        read->parts[read->part_count] =
            (struct rfs_read_part){ .read = read,
                                    .extent = extent,
                                    .start = (uint32_t)(at - base),
                                    .end = (uint32_t)(part_end - base),
                                    .waiter = { .wake = wake_part,
                                                .blocks =
                                                    rfs_blocks_between(at - base, part_end - base),
                                                .wait = read->wait } };
        at = part_end;
    }
    return true;
}

/* The kernel repeats a failed read twice at once, and those must not each wait out the timeout. */
static void set_arrival(struct rfs_read *read)
{
    uint64_t own_us = read->arrived_us ? read->arrived_us : read->started_us;

    read->arrived_us = rfs_file_arrival_us(read->file, own_us);
    read->follows_open = read->arrived_us != own_us;
    for (int i = 0; i < read->part_count; i++) {
        uint64_t failed_us = read->parts[i].extent->failed_us;

        if (failed_us && read->started_us - failed_us < RFS_FOLLOWS_WITHIN_US) {
            read->arrived_us = failed_us - read->file->client->settings->timeout_us;
            read->repeats = true;
        }
    }
}

void rfs_read_start(struct rfs_read *read)
{
    struct rfs_file *file = read->file;
    struct rfs_client *client = file->client;

    assert(rfs_loop_is_current(client->loop) && file->opens > 0 && read->part_count == 0);
    read->length = (uint32_t)rfs_min(read->length, file->size - rfs_min(read->offset, file->size));
    if (read->length == 0) {
        read->done(read, 0);
    } else if (read->length > RFS_LONGEST_READ) {
        fail(read, -EINVAL);
    } else if (!cut_into_parts(read)) {
        fail(read, -ENOMEM);
    } else {
        read->started_us = rfs_now_us();
        set_arrival(read);
        rfs_list_append(&client->reads->all, &read->in_all);
        rfs_timer_advance(client->loop, &client->reads->watchdog,
                          read->started_us + WATCH_EVERY_US);
        if (read->reader != RFS_READER_INTERNAL)
            RFS_RAISE(client, read_started, read);
        attempt(read);
    }
}

void rfs_read_hurry(struct rfs_read *read)
{
    read->background = false;
    for (int i = 0; i < read->part_count && read->parts[i].buffer; i++) {
        const struct rfs_read_part *part = &read->parts[i];

        rfs_fetch_blocks(part->buffer, part->waiter.blocks & part->buffer->coming, true);
    }
}

static void file_unblocked(struct rfs_observer *observer, struct rfs_file *file)
{
    struct rfs_read *read;
    struct rfs_list parked;

    (void)observer;
    rfs_list_take_all(&parked, &file->parked_reads);
    while ((read = RFS_LIST_POP(&parked, struct rfs_read, in_queue))) {
        assert(read->parked);
        charge(read);
        attempt(read);
    }
}

static void watch(struct rfs_timer *timer)
{
    struct rfs_reads *reads = container_of(timer, struct rfs_reads, watchdog);
    struct rfs_client *client = reads->client;
    uint64_t now = rfs_now_us();
    struct rfs_read *read;
    struct rfs_list unchecked;

    rfs_list_take_all(&unchecked, &reads->all);
    while ((read = RFS_LIST_POP(&unchecked, struct rfs_read, in_all))) {
        if (is_overdue(read))
            time_out(read);
        else
            rfs_list_append(&reads->all, &read->in_all);
    }
    if (client->buffers->refused_us + 2 * WATCH_EVERY_US > now)
        rfs_fetches_drop_stalled(client->fetches, rfs_buffers_stalled_room(client->buffers));
    rfs_list_take_all(&unchecked, &reads->held_back);
    while ((read = RFS_LIST_POP(&unchecked, struct rfs_read, in_queue))) {
        charge(read);
        attempt(read);
    }
    /* The first starved read may have been released, and the next may need fewer buffers. */
    if (client->buffers->room_wanted)
        rfs_timer_soon(client->loop, &reads->feed_timer);
    if (!rfs_list_empty(&reads->all))
        rfs_timer_advance(client->loop, timer, rfs_next_tick_us(now, WATCH_EVERY_US));
}

void rfs_reads_charge_stalled(struct rfs_client *client)
{
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&client->reads->all, read, struct rfs_read, in_all) {
        if (now - read->started_us >= RFS_LONG_WAIT_US)
            charge(read);
    }
}

uint64_t rfs_reads_parked_bytes(const struct rfs_client *client, uint64_t min_each)
{
    uint64_t bytes = 0;

    RFS_LIST_EACH (&client->reads->all, read, struct rfs_read, in_all)
        bytes +=
            read->parked || rfs_file_is_stalled(read->file) ? rfs_max(read->length, min_each) : 0;
    return bytes;
}

void rfs_reads_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .file_unblocked = file_unblocked };
    struct rfs_reads *reads = client->reads;

    reads->client = client;
    rfs_list_init(&reads->all);
    rfs_list_init(&reads->starved);
    rfs_list_init(&reads->held_back);
    reads->watchdog.fire = watch;
    reads->feed_timer.fire = feed_starved;
    rfs_observer_attach(&reads->observer, client, &ops);
}

void rfs_reads_finish(struct rfs_client *client)
{
    assert(rfs_list_empty(&client->reads->all));
    client->buffers->room_wanted = NULL;
    rfs_timer_stop(&client->reads->watchdog);
    rfs_timer_stop(&client->reads->feed_timer);
}
