#include "fs/client/io/buffer.h"

#include "fs/client/core/context.h"

#include <stdlib.h>

/* Beyond this many, leftovers are reused before new memory is touched. */
#define LEFTOVERS_KEPT 32

static size_t slot_count(const struct rfs_buffers *buffers)
{
    return buffers->client->network.memory.slot_count;
}

size_t rfs_buffers_prefetch_room(const struct rfs_buffers *buffers)
{
    return slot_count(buffers) - rfs_max(slot_count(buffers) / 4, 2);
}

size_t rfs_buffers_stalled_room(const struct rfs_buffers *buffers)
{
    return rfs_min(slot_count(buffers) / 2, slot_count(buffers) - 2);
}

static void remove_from_lru(struct rfs_buffer *buffer)
{
    buffer->buffers->lru_counts[buffer->lru] -= rfs_list_linked(&buffer->in_lru);
    rfs_list_remove(&buffer->in_lru);
}

static void set_ahead(struct rfs_buffer *buffer, bool ahead)
{
    buffer->buffers->ahead -= buffer->ahead;
    buffer->ahead = ahead;
    buffer->buffers->ahead += buffer->ahead;
}

static void add_to_lru(struct rfs_buffer *buffer)
{
    struct rfs_buffers *buffers = buffer->buffers;
    struct rfs_list *spent = &buffers->lrus[RFS_LRU_SPENT];

    set_ahead(buffer, buffer->ahead && buffer->undelivered);
    buffer->lru = buffer->ahead ? RFS_LRU_AHEAD : RFS_LRU_LEFTOVER;
    if (buffer->undelivered) {
        rfs_list_append(&buffers->lrus[buffer->lru], &buffer->in_lru);
    } else {
        buffer->lru = RFS_LRU_SPENT;
        rfs_list_prepend(spent, &buffer->in_lru);
    }
    buffers->lru_counts[buffer->lru]++;
    buffer->unpinned_us = rfs_now_us();
}

/* Parts an unpinned buffer from its extent. */
static void discard(struct rfs_buffer *buffer)
{
    assert(buffer->pins == 0 && !buffer->coming && rfs_list_empty(&buffer->waiters));
    remove_from_lru(buffer);
    if (buffer->ahead)
        buffer->buffers->wasted_bytes += buffer->undelivered;
    if (buffer->extent)
        buffer->extent->buffer = NULL;
    buffer->extent = NULL;
    buffer->valid = 0;
    buffer->undelivered = 0;
    add_to_lru(buffer);
}

static struct rfs_buffer *make_buffer(struct rfs_buffers *buffers)
{
    struct rfs_buffer *buffer =
        buffers->made < slot_count(buffers) ? calloc(1, sizeof(*buffer)) : NULL;

    if (!buffer)
        return NULL;
    buffer->buffers = buffers;
    buffer->data = rfs_memory_slot(&buffers->client->network.memory, buffers->made++);
    rfs_list_init(&buffer->fetches);
    rfs_list_init(&buffer->waiters);
    return buffer;
}

static struct rfs_buffer *first_on(struct rfs_buffers *buffers, enum rfs_buffer_lru lru)
{
    return RFS_LIST_FIRST(&buffers->lrus[lru], struct rfs_buffer, in_lru);
}

static struct rfs_buffer *find_room(struct rfs_buffers *buffers, bool for_prefetch)
{
    struct rfs_buffer *oldest_ahead = first_on(buffers, RFS_LRU_AHEAD);
    struct rfs_buffer *buffer = first_on(buffers, RFS_LRU_SPENT);

    if (for_prefetch && buffers->ahead >= rfs_buffers_prefetch_room(buffers))
        return oldest_ahead && rfs_now_us() - oldest_ahead->unpinned_us > RFS_AHEAD_GOES_STALE_US
                   ? oldest_ahead
                   : NULL;
    if (!buffer && buffers->lru_counts[RFS_LRU_LEFTOVER] <= LEFTOVERS_KEPT)
        buffer = make_buffer(buffers);
    if (!buffer)
        buffer = first_on(buffers, RFS_LRU_LEFTOVER);
    return buffer || for_prefetch ? buffer : oldest_ahead;
}

static struct rfs_buffer *refuse(const struct rfs_file *file)
{
    if (!rfs_file_is_stalled(file))
        file->client->buffers->refused_us = rfs_now_us();
    return NULL;
}

struct rfs_buffer *rfs_buffer_pin(struct rfs_extent *extent, bool for_prefetch)
{
    struct rfs_buffers *buffers = extent->file->client->buffers;
    struct rfs_buffer *buffer = extent->buffer;

    /* Prefetch never pins the buffers that are kept for demand, even if all its fetches hang. */
    if (for_prefetch && !(buffer && buffer->pins) &&
        (buffers->room_wanted || buffers->pinned >= rfs_buffers_prefetch_room(buffers) ||
         rfs_file_is_stalled(extent->file)))
        return refuse(extent->file);
    if (!buffer) {
        buffer = find_room(buffers, for_prefetch);
        if (!buffer)
            return refuse(extent->file);
        discard(buffer);
        buffer->extent = extent;
        extent->buffer = buffer;
    }
    remove_from_lru(buffer);
    set_ahead(buffer, buffer->ahead || for_prefetch);
    if (buffer->pins++ == 0) {
        buffer->buffers->pinned++;
        rfs_node_get(extent->file->node);
    }
    return buffer;
}

void rfs_buffer_borrow(struct rfs_buffer *buffer, struct rfs_extent *extent, char *data,
                       void (*returned)(struct rfs_buffer *buffer))
{
    *buffer = (struct rfs_buffer){ .extent = extent, .returned = returned, .pins = 1 };
    buffer->data = data;
    buffer->buffers = extent->file->client->buffers;
    rfs_list_init(&buffer->fetches);
    rfs_list_init(&buffer->waiters);
}

struct rfs_buffer *rfs_buffer_hold(struct rfs_buffer *buffer)
{
    assert(buffer->pins > 0);
    buffer->pins++;
    return buffer;
}

void rfs_buffer_unpin(struct rfs_buffer *buffer)
{
    struct rfs_buffers *buffers = buffer->buffers;

    assert(buffer->pins > 0);
    if (--buffer->pins)
        return;
    assert(rfs_list_empty(&buffer->fetches) && rfs_list_empty(&buffer->waiters));
    if (buffer->returned) {
        buffer->returned(buffer);
        return;
    }
    buffers->pinned--;
    add_to_lru(buffer);
    if (buffers->room_wanted)
        rfs_timer_soon(buffers->client->loop, buffers->room_wanted);
    rfs_node_put(buffer->extent->file->node, 1);
}

void rfs_buffer_keep(struct rfs_buffer *buffer)
{
    if (buffer->pins || !buffer->ahead)
        return;
    remove_from_lru(buffer);
    add_to_lru(buffer);
}

void rfs_buffer_note_fetched(struct rfs_buffer *buffer, uint32_t blocks, bool prefetched)
{
    uint32_t bytes = rfs_blocks_bytes(blocks, rfs_extent_size(buffer->extent));

    assert((blocks & buffer->coming) == blocks && !(blocks & buffer->valid));
    buffer->coming &= ~blocks;
    buffer->valid |= blocks;
    buffer->unused_ahead =
        prefetched ? buffer->unused_ahead | blocks : buffer->unused_ahead & ~blocks;
    buffer->undelivered += bytes;
    if (prefetched)
        buffer->buffers->prefetched_bytes += bytes;
}

void rfs_buffer_note_delivered(struct rfs_buffer *buffer, uint32_t blocks, uint32_t spent_bytes)
{
    uint32_t used = buffer->unused_ahead & blocks;

    assert((blocks & buffer->valid) == blocks);
    buffer->undelivered -= (uint32_t)rfs_min(spent_bytes, buffer->undelivered);
    buffer->unused_ahead &= ~used;
    if (used)
        buffer->buffers->used_bytes += rfs_blocks_bytes(used, rfs_extent_size(buffer->extent));
}

void rfs_buffer_wait(struct rfs_buffer *buffer, struct rfs_buffer_waiter *waiter)
{
    assert(buffer->pins > 0 && !rfs_list_linked(&waiter->in_buffer));
    rfs_list_append(&buffer->waiters, &waiter->in_buffer);
}

void rfs_buffer_wake_waiters(struct rfs_buffer *buffer, const struct rfs_fetch_outcome *outcome)
{
    struct rfs_buffer_waiter *waiter;
    struct rfs_list waiters;

    assert(buffer->pins > 0 && !(outcome->given_up & buffer->valid));
    rfs_list_take_all(&waiters, &buffer->waiters);
    while ((waiter = RFS_LIST_POP(&waiters, struct rfs_buffer_waiter, in_buffer)))
        waiter->wake(waiter, outcome);
}

static void file_destroyed(struct rfs_observer *observer, struct rfs_file *file)
{
    (void)observer;
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(&file->extents, entry));) {
        struct rfs_extent *extent = container_of(entry, struct rfs_extent, entry);

        if (extent->buffer)
            discard(extent->buffer);
    }
}

void rfs_buffers_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .file_destroyed = file_destroyed };
    struct rfs_buffers *buffers = client->buffers;

    buffers->client = client;
    for (size_t i = 0; i < RFS_LRU_COUNT; i++)
        rfs_list_init(&buffers->lrus[i]);
    rfs_observer_attach(&buffers->observer, client, &ops);
}

void rfs_buffers_finish(struct rfs_client *client)
{
    struct rfs_buffers *buffers = client->buffers;

    assert(buffers->pinned == 0 && buffers->lru_counts[RFS_LRU_SPENT] == buffers->made);
    RFS_LIST_EACH (&buffers->lrus[RFS_LRU_SPENT], buffer, struct rfs_buffer, in_lru)
        free(buffer);
}
