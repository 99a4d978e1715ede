#include "fs/client/io/ranges.h"

#include "common/units.h"
#include "fs/client/core/context.h"
#include "fs/client/core/deadline.h"
#include "fs/client/file/home.h"
#include "fs/client/io/fetch.h"
#include "fs/client/io/read.h"
#include "transport/provider/user_mr.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A piece counts as at least this much of the window, since even a small one needs a lease. */
#define MIN_WEIGHT (256 * RFS_KIB)
/* No event says that a piece was parked, so queues that wait for the window check this often. */
#define LOOK_AGAIN_US (50 * RFS_MILLISECOND)
/* A piece this short is copied sooner than another thread could be woken to do it. */
#define MAX_INLINE_COPY (32 * RFS_KIB)

struct piece {
    struct rfs_range *range;
    char *destination;
    struct rfs_read read;
    struct rfs_buffer target;
    struct rfs_work copy;
    bool reading; /* the read's `done` has not run */
    uint64_t started_us;
    struct rfs_list in_range;
    struct rfs_list in_returned;
};

static void pump_soon(struct rfs_ranges *ranges)
{
    rfs_timer_soon(ranges->client->loop, &ranges->pump);
}

static uint64_t weight_of(const struct piece *piece)
{
    return rfs_max(piece->read.length, MIN_WEIGHT);
}

/* This runs inside a fetch, where no file may be closed, so it leaves the rest to the pump. */
static void return_piece(struct piece *piece)
{
    struct rfs_ranges *ranges = piece->range->queue->ranges;

    rfs_list_append(&ranges->returned, &piece->in_returned);
    pump_soon(ranges);
}

static void target_returned(struct rfs_buffer *target)
{
    return_piece(container_of(target, struct piece, target));
}

/* A read that has failed or was given up may still have READs posted into the target buffer. */
static void stop_reading(struct piece *piece)
{
    piece->reading = false;
    rfs_read_release(&piece->read);
    if (piece->read.into)
        rfs_buffer_unpin(&piece->target);
    else
        return_piece(piece);
}

static void complete_if_over(struct rfs_range *range)
{
    if (rfs_list_linked(&range->in_queue) || !rfs_list_empty(&range->pieces))
        return;
    rfs_list_remove(&range->in_ranges);
    rfs_list_append(&range->queue->ranges->completed, &range->in_ranges);
    pump_soon(range->queue->ranges);
}

static void leave_queue(struct rfs_range *range)
{
    rfs_list_remove(&range->in_queue);
    if (rfs_list_empty(&range->queue->waiting))
        rfs_list_remove(&range->queue->in_turn);
}

static void abandon(struct rfs_range *range, int result)
{
    if (!range->result)
        range->result = result;
    leave_queue(range);
    RFS_LIST_EACH (&range->pieces, piece, struct piece, in_range) {
        if (piece->reading)
            stop_reading(piece);
        if (piece->read.into && piece->target.pins) {
            rfs_fetches_cancel(rfs_buffer_hold(&piece->target));
            rfs_buffer_unpin(&piece->target);
        }
    }
    complete_if_over(range);
}

static bool has_waiting_queues(const struct rfs_ranges *ranges)
{
    return !rfs_list_empty(&ranges->queues) || !rfs_list_empty(&ranges->background_queues);
}

/* This looks at every server and every read, which is too much for each pump. But bytes that are no
 * longer parked must stop widening the window at once. */
static void recount(struct rfs_ranges *ranges)
{
    const struct rfs_replicas *replicas = ranges->client->replicas;
    uint64_t now = rfs_now_us();
    uint64_t speed_mbps = 0;

    if (!ranges->parked_bytes && now - ranges->counted_us < LOOK_AGAIN_US)
        return;
    for (size_t i = 0; i < replicas->count; i++)
        speed_mbps += replicas->each[i]->peer.pool.speed_mbps;
    rfs_range_window_set_speed(&ranges->window, speed_mbps);
    rfs_range_window_set_relays(&ranges->window, replicas->relay_count);
    ranges->parked_bytes =
        rfs_min(rfs_reads_parked_bytes(ranges->client, MIN_WEIGHT), ranges->window.limit);
    ranges->counted_us = now;
}

static void deliver_piece(struct rfs_ranges *ranges, const struct piece *piece)
{
    const struct rfs_read *read = &piece->read;

    if (read->into)
        ranges->client->counters.direct_bytes += read->length;
    piece->range->queue->arrived_bytes += read->length;
    ranges->client->counters.delivered_bytes += read->length;
    rfs_range_window_adjust(&ranges->window, weight_of(piece), rfs_now_us() - piece->started_us,
                            has_waiting_queues(ranges));
}

static void copy(struct rfs_work *work)
{
    const struct piece *piece = container_of(work, struct piece, copy);

    memcpy(piece->destination, piece->read.data[0].iov_base, piece->read.length);
}

static void copied(struct rfs_work *work)
{
    struct piece *piece = container_of(work, struct piece, copy);

    deliver_piece(piece->range->queue->ranges, piece);
    stop_reading(piece);
}

/* A copy cannot be stopped, so its range ends only after it. */
static void start_copy(struct rfs_ranges *ranges, struct piece *piece)
{
    piece->reading = false;
    rfs_read_set_wait(&piece->read, NULL);
    piece->copy = (struct rfs_work){ .run = copy, .done = copied };
    if (piece->read.length > MAX_INLINE_COPY) {
        rfs_workqueue_submit(ranges->copiers, &piece->copy);
        return;
    }
    copy(&piece->copy);
    copied(&piece->copy);
}

static void read_done(struct rfs_read *read, int result)
{
    struct piece *piece = container_of(read, struct piece, read);
    struct rfs_range *range = piece->range;
    struct rfs_ranges *ranges = range->queue->ranges;

    if (result == 0 && !read->into) {
        start_copy(ranges, piece);
        return;
    }
    if (result == 0) {
        deliver_piece(ranges, piece);
    } else if (!range->result) {
        range->result = result;
        rfs_list_append(&ranges->failed, &range->in_failed);
        pump_soon(ranges);
    }
    stop_reading(piece);
}

/* Where the piece that starts at `start` ends. Sets *direct if it can land in place. */
static uint64_t cut_piece(const struct rfs_range *range, uint64_t start, bool *direct)
{
    uint64_t end =
        rfs_min(range->offset + range->length, (start / RFS_EXTENT_SIZE + 1) * RFS_EXTENT_SIZE);
    uint64_t end_of_blocks = end == range->file->size ? end : end - end % RFS_BLOCK_SIZE;

    *direct = range->user_mr && start % RFS_BLOCK_SIZE == 0 && end_of_blocks > start;
    if (*direct)
        return end_of_blocks;
    return range->user_mr ? rfs_min(end, (start / RFS_BLOCK_SIZE + 1) * RFS_BLOCK_SIZE) : end;
}

static void start_piece(struct rfs_range *range)
{
    uint64_t start = range->offset + range->begun;
    struct rfs_extent *extent = rfs_file_extent(range->file, start / RFS_EXTENT_SIZE);
    struct piece *piece = extent ? calloc(1, sizeof(*piece)) : NULL;
    bool direct;

    if (!piece) {
        abandon(range, -ENOMEM);
        return;
    }
    piece->range = range;
    piece->destination = range->buffer + range->begun;
    piece->reading = true;
    piece->started_us = rfs_now_us();
    piece->read = (struct rfs_read){
        .file = range->file,
        .offset = start,
        .length = (uint32_t)(cut_piece(range, start, &direct) - start),
        .reader = RFS_READER_INTERNAL,
        .done = read_done,
        .wait = range->queue->wait,
        .background = range->queue->background,
    };
    if (direct) {
        rfs_buffer_borrow(&piece->target, extent, piece->destination - start % RFS_EXTENT_SIZE,
                          target_returned);
        piece->read.into = &piece->target;
    }
    rfs_list_append(&range->pieces, &piece->in_range);
    range->queue->ranges->under_way_bytes += weight_of(piece);
    range->queue->under_way_bytes += weight_of(piece);
    range->begun += piece->read.length;
    if (range->begun == range->length)
        leave_queue(range);
    rfs_read_start(&piece->read);
}

/* Pieces that wait for a source move nothing, so other files may use their part of the window. */
static void start_pieces(struct rfs_ranges *ranges, struct rfs_list *queues, uint64_t window)
{
    struct rfs_list stalled;
    struct rfs_range_queue *queue;
    uint64_t limit = window + ranges->parked_bytes;

    rfs_list_init(&stalled);
    while ((queue = RFS_LIST_POP(queues, struct rfs_range_queue, in_turn))) {
        struct rfs_range *range = RFS_LIST_FIRST(&queue->waiting, struct rfs_range, in_queue);
        bool has_source =
            rfs_list_empty(&range->file->parked_reads) && !rfs_file_is_stalled(range->file);

        if (ranges->under_way_bytes >= (has_source ? limit : window) &&
            queue->under_way_bytes >= queue->min_window) {
            rfs_list_append(&stalled, &queue->in_turn);
            continue;
        }
        rfs_list_append(queues, &queue->in_turn);
        start_piece(range);
    }
    while ((queue = RFS_LIST_POP(&stalled, struct rfs_range_queue, in_turn)))
        rfs_list_append(queues, &queue->in_turn);
}

/* In an outage, ranges that have waited for their turn must not each wait out the timeout again:
 * neither those of the file that has failed, nor, with every server gone, those of any other. */
static void abandon_overdue(struct rfs_ranges *ranges, struct rfs_file *file)
{
    const struct rfs_client_settings *settings = ranges->client->settings;
    bool every_file = !rfs_replicas_have_path(ranges->client->replicas);

    if (!rfs_file_is_stalled(file) && rfs_file_choose_source(file, 0))
        return;
    RFS_LIST_EACH (&ranges->unended, range, struct rfs_range, in_ranges) {
        if ((every_file || range->file == file) && rfs_list_empty(&range->pieces) &&
            rfs_is_overdue(settings, range->started_us, rfs_file_advanced_us(range->file)))
            abandon(range, -EIO);
    }
}

static void explain(const struct rfs_range *range, struct rfs_error *error)
{
    uint64_t timeout_us = range->file->client->settings->timeout_us;
    char path[PATH_MAX];

    rfs_node_path(range->file->node, NULL, path);
    if (range->result == -ESTALE)
        rfs_fail(error, RFS_IO, ESTALE, "%s has changed on the servers; open it again", path);
    else if (range->result == -EIO && rfs_now_us() - range->started_us >= timeout_us)
        rfs_fail(error, RFS_NETWORK, EIO,
                 "%s: no server that has it could be read for %s (the 'timeout' option)", path,
                 rfs_time_text(timeout_us).text);
    else if (range->result == -EIO)
        rfs_fail(error, RFS_IO, EIO,
                 "%s: a server's disk or a link keeps failing; see recent_errors in the stats",
                 path);
    else
        rfs_fail_errno(error, RFS_IO, -range->result, "%s", path);
}

static void complete(struct rfs_range *range)
{
    struct rfs_error error;

    if (range->result)
        explain(range, &error);
    if (range->user_mr)
        range->user_mr->users--;
    rfs_file_close_internal(range->file);
    range->done(range, range->result ? &error : NULL);
}

static void pump(struct rfs_timer *timer)
{
    struct rfs_ranges *ranges = container_of(timer, struct rfs_ranges, pump);
    struct rfs_range *range;
    bool may_wait = !ranges->has_new_range && !rfs_list_empty(&ranges->returned);
    struct piece *piece;
    uint64_t window;

    ranges->has_new_range = false;
    while ((range = RFS_LIST_POP(&ranges->failed, struct rfs_range, in_failed))) {
        abandon(range, range->result);
        if (range->result == -EIO)
            abandon_overdue(ranges, range->file);
    }
    while ((piece = RFS_LIST_POP(&ranges->returned, struct piece, in_returned))) {
        assert(!piece->reading && piece->target.pins == 0);
        ranges->under_way_bytes -= weight_of(piece);
        piece->range->queue->under_way_bytes -= weight_of(piece);
        rfs_list_remove(&piece->in_range);
        complete_if_over(piece->range);
        free(piece);
    }
    if (has_waiting_queues(ranges))
        recount(ranges);
    window = may_wait ? rfs_range_window_refill_to(&ranges->window, ranges->under_way_bytes)
                      : ranges->window.bytes;
    start_pieces(ranges, &ranges->queues, window);
    start_pieces(ranges, &ranges->background_queues, rfs_list_empty(&ranges->queues) ? window : 0);
    if (has_waiting_queues(ranges))
        rfs_timer_advance(ranges->client->loop, timer, ranges->counted_us + LOOK_AGAIN_US);
    while ((range = RFS_LIST_POP(&ranges->completed, struct rfs_range, in_ranges)))
        complete(range);
}

static void give_turn(struct rfs_range_queue *queue)
{
    struct rfs_ranges *ranges = queue->ranges;

    rfs_list_append(queue->background ? &ranges->background_queues : &ranges->queues,
                    &queue->in_turn);
}

void rfs_range_start(struct rfs_range *range, struct rfs_range_queue *queue)
{
    struct rfs_ranges *ranges = queue->ranges;
    uint64_t size = range->file->size;

    range->queue = queue;
    range->length = rfs_min(range->length, size - rfs_min(range->offset, size));
    range->started_us = rfs_now_us();
    rfs_list_init(&range->pieces);
    rfs_file_hold(range->file);
    rfs_file_mark_internal(range->file);
    pump_soon(ranges);
    if (range->length == 0) {
        rfs_list_append(&ranges->completed, &range->in_ranges);
        return;
    }
    range->user_mr =
        rfs_user_mr_find(&ranges->client->network.memory, range->buffer, range->length);
    if (range->user_mr)
        range->user_mr->users++;
    ranges->has_new_range = true;
    rfs_list_append(&ranges->unended, &range->in_ranges);
    rfs_list_append(&queue->waiting, &range->in_queue);
    if (!rfs_list_linked(&queue->in_turn))
        give_turn(queue);
}

void rfs_range_queue_init(struct rfs_range_queue *queue, struct rfs_ranges *ranges)
{
    *queue = (struct rfs_range_queue){ .ranges = ranges };
    rfs_list_init(&queue->waiting);
}

/* Gives the queue's pieces its wait, and hurries them unless it is in the background. */
static void update_pieces(const struct rfs_range_queue *queue)
{
    RFS_LIST_EACH (&queue->ranges->unended, range, struct rfs_range, in_ranges) {
        if (range->queue != queue)
            continue;
        RFS_LIST_EACH (&range->pieces, piece, struct piece, in_range) {
            if (!piece->reading)
                continue;
            rfs_read_set_wait(&piece->read, queue->wait);
            if (piece->read.background && !queue->background)
                rfs_read_hurry(&piece->read);
        }
    }
}

void rfs_range_queue_set_background(struct rfs_range_queue *queue, bool background)
{
    queue->background = background;
    update_pieces(queue);
    if (!rfs_list_linked(&queue->in_turn))
        return;
    rfs_list_remove(&queue->in_turn);
    give_turn(queue);
    pump_soon(queue->ranges);
}

void rfs_range_queue_set_wait(struct rfs_range_queue *queue, struct rfs_wait *wait)
{
    queue->wait = wait;
    update_pieces(queue);
}

void rfs_range_queue_cancel(struct rfs_range_queue *queue)
{
    RFS_LIST_EACH (&queue->ranges->unended, range, struct rfs_range, in_ranges) {
        if (range->queue == queue)
            abandon(range, -ECANCELED);
    }
}

void rfs_ranges_init(struct rfs_ranges *ranges, struct rfs_client *client,
                     struct rfs_workqueue *copiers)
{
    *ranges = (struct rfs_ranges){ .client = client, .copiers = copiers, .pump.fire = pump };
    rfs_range_window_init(&ranges->window);
    rfs_list_init(&ranges->queues);
    rfs_list_init(&ranges->background_queues);
    rfs_list_init(&ranges->unended);
    rfs_list_init(&ranges->failed);
    rfs_list_init(&ranges->returned);
    rfs_list_init(&ranges->completed);
}

void rfs_ranges_finish(struct rfs_ranges *ranges)
{
    assert(rfs_list_empty(&ranges->unended) && ranges->under_way_bytes == 0);
    rfs_timer_stop(&ranges->pump);
}
