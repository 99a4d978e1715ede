#include "fs/client/io/read.h"

#include "common/units.h"
#include "fs/client/io/fetch.h"
#include "fs/client/prefetch/prefetch.h"

#include <errno.h>

#define WATCH_EVERY_US (50 * RFS_MILLISECOND)
/* The kernel repeats a failed read twice at once; those must not each wait out the timeout. */
#define REPEAT_WITHIN_US (500 * RFS_MILLISECOND)
/* READs that are posted get at least their own deadline, however short the timeout. */
#define MIN_TIMEOUT_US RFS_SECOND

static uint32_t blocks_of(const struct rfs_read_part *part)
{
    return rfs_blocks_between(part->start, part->end);
}

static void unpin(struct rfs_read *read)
{
    for (int i = 0; i < read->part_count; i++) {
        struct rfs_read_part *part = &read->parts[i];

        rfs_list_remove(&part->in_waiters);
        if (part->buffer)
            rfs_buffer_unpin(part->buffer);
        part->buffer = NULL;
    }
}

void rfs_read_release(struct rfs_read *read)
{
    rfs_account_read(read);
    read->wait = NULL;
    rfs_list_remove(&read->in_client);
    rfs_list_remove(&read->in_queue);
    unpin(read);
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

    if (read->reader == RFS_READER_INTERNAL) {
        fail(read, -EIO);
        return;
    }
    rfs_node_path(read->file->node, NULL, path);
    rfs_fail(&error, RFS_NETWORK, EIO,
             "a read of %s fails: no server that has the file could be read for %s (the 'timeout' "
             "option)",
             path, rfs_time_text(read->file->client->settings->timeout_us).text);
    rfs_error_report(&error);
    for (size_t i = 0; i < RFS_COUNT_OF(read->parts) && read->parts[i].extent; i++)
        read->parts[i].extent->failed_us = rfs_now_us();
    fail(read, -EIO);
}

static bool is_ready(const struct rfs_read *read)
{
    for (int i = 0; i < read->part_count; i++) {
        if (blocks_of(&read->parts[i]) & ~read->parts[i].buffer->valid)
            return false;
    }
    return true;
}

static void deliver(struct rfs_read *read)
{
    /* Another process that reads directly will want the same bytes from us. */
    bool used_up =
        read->reader == RFS_READER_PAGE_CACHE ||
        (read->reader == RFS_READER_DIRECT && read->file->opens - read->file->own_opens == 1);

    rfs_list_remove(&read->in_client);
    for (int i = 0; i < read->part_count; i++) {
        struct rfs_read_part *part = &read->parts[i];

        rfs_list_remove(&part->in_waiters);
        read->data[i] = (struct iovec){ part->buffer->data + part->start, part->end - part->start };
        rfs_account_delivery(part);
        rfs_buffer_note_delivered(part->buffer, used_up ? part->end - part->start : 0);
    }
    if (read->reader != RFS_READER_INTERNAL)
        read->file->client->counters.delivered_bytes += read->length;
    read->done(read, 0);
}

static void park(struct rfs_read *read, uint64_t waiting_since_us)
{
    uint64_t now = rfs_now_us();
    uint64_t failed_us = read->parts[0].extent->failed_us;

    if (rfs_file_lost(read->file)) {
        fail(read, -ESTALE);
        return;
    }
    if (failed_us && read->started_us >= failed_us &&
        read->started_us - failed_us < REPEAT_WITHIN_US) {
        fail(read, -EIO);
        return;
    }
    unpin(read);
    if (!read->stuck_since_us)
        read->stuck_since_us = waiting_since_us ? rfs_max(waiting_since_us, read->started_us) : now;
    read->parked = true;
    rfs_list_append(&read->file->parked_reads, &read->in_queue);
    rfs_file_review(read->file);
}

/* All or none, so that reads cannot each hold half of what they need. */
static bool pin(struct rfs_read *read)
{
    if (read->into) {
        read->parts[0].buffer = rfs_buffer_hold(read->into);
        return true;
    }
    /* Those that have a buffer go first, or finding room for one part could take the other's. */
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < read->part_count; i++) {
            struct rfs_read_part *part = &read->parts[i];

            if (part->buffer || (pass == 0 && !part->extent->buffer))
                continue;
            part->buffer = rfs_buffer_pin(part->extent, false);
            if (!part->buffer)
                return false;
        }
    }
    return true;
}

static void fetch_missing(struct rfs_read *read)
{
    if (is_ready(read)) {
        deliver(read);
        return;
    }
    for (int i = 0; i < read->part_count; i++) {
        struct rfs_read_part *part = &read->parts[i];

        rfs_list_append(&part->buffer->waiters, &part->in_waiters);
        if (rfs_fetch_blocks(part->buffer, blocks_of(part), !read->background)) {
            fail(read, -ENOMEM);
            return;
        }
    }
}

/* Returns false, holding nothing, if there is no room. */
static bool try_pin(struct rfs_read *read)
{
    struct rfs_buffers *buffers = &read->file->client->buffers;
    struct rfs_timer *room_wanted = buffers->room_wanted;

    if (pin(read))
        return true;
    /* Giving back what we just took frees nothing for anyone. */
    buffers->room_wanted = NULL;
    unpin(read);
    buffers->room_wanted = room_wanted;
    return false;
}

static void feed_starved(struct rfs_timer *timer)
{
    struct rfs_client *client = container_of(timer, struct rfs_client, feed_timer);
    struct rfs_read *read;

    while ((read = RFS_LIST_FIRST(&client->starved_reads, struct rfs_read, in_queue))) {
        rfs_account_read(read);
        if (!try_pin(read))
            return;
        rfs_list_remove(&read->in_queue);
        fetch_missing(read);
    }
    client->buffers.room_wanted = NULL;
}

static bool has_buffers(const struct rfs_read *read)
{
    return read->into ||
           (read->parts[0].extent->buffer && read->parts[read->part_count - 1].extent->buffer);
}

static void attempt(struct rfs_read *read)
{
    struct rfs_client *client = read->file->client;

    read->parked = false;
    if ((rfs_list_empty(&client->starved_reads) || has_buffers(read)) && try_pin(read)) {
        fetch_missing(read);
        return;
    }
    rfs_list_append(&client->starved_reads, &read->in_queue);
    client->buffers.room_wanted = &client->feed_timer;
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
                                    .end = (uint32_t)(part_end - base) };
        at = part_end;
    }
    return true;
}

void rfs_read_start(struct rfs_read *read)
{
    struct rfs_file *file = read->file;
    struct rfs_client *client = file->client;

    read->length = (uint32_t)rfs_min(read->length, file->size - rfs_min(read->offset, file->size));
    if (read->length == 0) {
        read->done(read, 0);
    } else if (read->length > RFS_LONGEST_READ) {
        fail(read, -EINVAL);
    } else if (!cut_into_parts(read)) {
        fail(read, -ENOMEM);
    } else {
        read->started_us = rfs_now_us();
        rfs_list_append(&client->reads, &read->in_client);
        rfs_timer_advance(client->loop, &client->read_watchdog, read->started_us + WATCH_EVERY_US);
        if (read->reader != RFS_READER_INTERNAL)
            rfs_prefetcher_observe(read);
        attempt(read);
    }
}

void rfs_read_hurry(struct rfs_read *read)
{
    read->background = false;
    for (int i = 0; i < read->part_count && read->parts[i].buffer; i++) {
        const struct rfs_read_part *part = &read->parts[i];

        rfs_fetch_blocks(part->buffer, blocks_of(part) & part->buffer->coming, true);
    }
}

void rfs_reads_notify(struct rfs_buffer *buffer, uint32_t given_up, int result,
                      uint64_t waiting_since_us)
{
    struct rfs_read_part *part;
    struct rfs_list waiters;

    rfs_list_take_all(&waiters, &buffer->waiters);
    while ((part = RFS_LIST_POP(&waiters, struct rfs_read_part, in_waiters))) {
        if (is_ready(part->read))
            deliver(part->read);
        else if (!(blocks_of(part) & given_up))
            rfs_list_append(&buffer->waiters, &part->in_waiters);
        else if (result == -EAGAIN)
            park(part->read, waiting_since_us);
        else
            fail(part->read, result);
    }
}

void rfs_reads_unpark(struct rfs_file *file)
{
    struct rfs_read *read;
    struct rfs_list parked;

    rfs_list_take_all(&parked, &file->parked_reads);
    while ((read = RFS_LIST_POP(&parked, struct rfs_read, in_queue))) {
        rfs_account_read(read);
        attempt(read);
    }
}

void rfs_reads_credit_wait(struct rfs_file *file, uint64_t waited_us)
{
    file->credit_us = waited_us;
    file->credited_us = rfs_now_us();
}

static bool has_timed_out(const struct rfs_read *read, uint64_t now)
{
    const struct rfs_file *file = read->file;
    uint64_t timeout_us = file->client->settings->timeout_us;

    if (file->progress_us < file->credited_us && read->started_us >= file->credited_us &&
        read->started_us - file->credited_us < REPEAT_WITHIN_US)
        timeout_us -= rfs_min(file->credit_us, timeout_us);
    if (read->parked)
        return now - rfs_max(read->stuck_since_us, read->file->progress_us) >= timeout_us;
    if (!read->parts[0].buffer)
        return false;
    for (int i = 0; i < read->part_count; i++) {
        uint64_t since_us =
            rfs_fetches_stuck_since(read->parts[i].buffer, blocks_of(&read->parts[i]));

        if (since_us &&
            now - rfs_max(since_us, read->started_us) >= rfs_max(timeout_us, MIN_TIMEOUT_US))
            return true;
    }
    return false;
}

static void watch(struct rfs_timer *timer)
{
    struct rfs_client *client = container_of(timer, struct rfs_client, read_watchdog);
    uint64_t now = rfs_now_us();
    struct rfs_read *read;
    struct rfs_list reads;

    rfs_list_take_all(&reads, &client->reads);
    while ((read = RFS_LIST_POP(&reads, struct rfs_read, in_client))) {
        if (has_timed_out(read, now))
            time_out(read);
        else
            rfs_list_append(&client->reads, &read->in_client);
    }
    /* The read at the head of the starved ones may have been cancelled. */
    if (client->buffers.room_wanted) {
        rfs_fetches_drop_stuck(client, now - MIN_TIMEOUT_US);
        rfs_timer_soon(client->loop, &client->feed_timer);
    }
    if (!rfs_list_empty(&client->reads))
        rfs_timer_advance(client->loop, timer, now + WATCH_EVERY_US);
}

void rfs_reads_init(struct rfs_client *client)
{
    rfs_list_init(&client->reads);
    rfs_list_init(&client->starved_reads);
    client->read_watchdog.fire = watch;
    client->feed_timer.fire = feed_starved;
}
