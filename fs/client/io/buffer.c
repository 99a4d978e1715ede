#include "fs/client/file/file.h"

#include <stdlib.h>

/* Beyond this many, leftovers are reused before new memory is touched. */
#define LEFTOVERS_KEPT 32

void rfs_chunks_init(struct rfs_chunks *chunks, struct rfs_client *client)
{
    chunks->client = client;
    for (size_t i = 0; i < RFS_SHELF_COUNT; i++)
        rfs_list_init(&chunks->shelves[i]);
}

void rfs_chunks_finish(struct rfs_chunks *chunks)
{
    RFS_LIST_EACH (&chunks->shelves[RFS_SHELF_SPENT], chunk, struct rfs_chunk, on_shelf)
        free(chunk);
}

static size_t slot_count(const struct rfs_chunks *chunks)
{
    return chunks->client->network.memory.slot_count;
}

size_t rfs_chunks_prefetch_room(const struct rfs_chunks *chunks)
{
    return slot_count(chunks) - rfs_max(slot_count(chunks) / 4, 2);
}

static void unshelve(struct rfs_chunk *chunk)
{
    chunk->chunks->shelved[chunk->shelf] -= rfs_list_linked(&chunk->on_shelf);
    rfs_list_remove(&chunk->on_shelf);
}

static void set_ahead(struct rfs_chunk *chunk, bool ahead)
{
    chunk->chunks->ahead -= chunk->ahead;
    chunk->ahead = ahead;
    chunk->chunks->ahead += chunk->ahead;
}

static void shelve(struct rfs_chunk *chunk)
{
    struct rfs_chunks *chunks = chunk->chunks;
    struct rfs_list *spent = &chunks->shelves[RFS_SHELF_SPENT];

    set_ahead(chunk, chunk->ahead && chunk->undelivered);
    chunk->shelf = chunk->ahead ? RFS_SHELF_AHEAD : RFS_SHELF_LEFTOVER;
    if (chunk->undelivered) {
        rfs_list_append(&chunks->shelves[chunk->shelf], &chunk->on_shelf);
    } else {
        chunk->shelf = RFS_SHELF_SPENT;
        rfs_list_prepend(spent, &chunk->on_shelf);
    }
    chunks->shelved[chunk->shelf]++;
    chunk->shelved_us = rfs_now_us();
}

void rfs_chunk_discard(struct rfs_chunk *chunk)
{
    unshelve(chunk);
    if (chunk->ahead)
        chunk->chunks->wasted_bytes += chunk->undelivered;
    if (chunk->extent)
        chunk->extent->chunk = NULL;
    chunk->extent = NULL;
    chunk->valid = 0;
    chunk->undelivered = 0;
    shelve(chunk);
}

static struct rfs_chunk *make_chunk(struct rfs_chunks *chunks)
{
    struct rfs_chunk *chunk = chunks->made < slot_count(chunks) ? calloc(1, sizeof(*chunk)) : NULL;

    if (!chunk)
        return NULL;
    chunk->chunks = chunks;
    chunk->data = rfs_memory_slot(&chunks->client->network.memory, chunks->made++);
    rfs_list_init(&chunk->fetches);
    rfs_list_init(&chunk->waiters);
    return chunk;
}

static struct rfs_chunk *first_on(struct rfs_chunks *chunks, enum rfs_shelf shelf)
{
    return RFS_LIST_FIRST(&chunks->shelves[shelf], struct rfs_chunk, on_shelf);
}

static struct rfs_chunk *find_room(struct rfs_chunks *chunks, bool for_prefetch)
{
    struct rfs_chunk *oldest_ahead = first_on(chunks, RFS_SHELF_AHEAD);
    struct rfs_chunk *chunk = first_on(chunks, RFS_SHELF_SPENT);

    if (for_prefetch && chunks->ahead >= rfs_chunks_prefetch_room(chunks))
        return oldest_ahead && rfs_now_us() - oldest_ahead->shelved_us > RFS_AHEAD_GOES_STALE_US
                   ? oldest_ahead
                   : NULL;
    if (!chunk && chunks->shelved[RFS_SHELF_LEFTOVER] <= LEFTOVERS_KEPT)
        chunk = make_chunk(chunks);
    if (!chunk)
        chunk = first_on(chunks, RFS_SHELF_LEFTOVER);
    return chunk || for_prefetch ? chunk : oldest_ahead;
}

struct rfs_chunk *rfs_chunk_pin(struct rfs_extent *extent, bool for_prefetch)
{
    struct rfs_chunks *chunks = &extent->file->client->chunks;
    struct rfs_chunk *chunk = extent->chunk;

    /* Whatever becomes of its fetches, prefetch never pins what is kept for demand. */
    if (for_prefetch && !(chunk && chunk->pins) &&
        (chunks->room_wanted || chunks->pinned >= rfs_chunks_prefetch_room(chunks)))
        return NULL;
    if (!chunk) {
        chunk = find_room(chunks, for_prefetch);
        if (!chunk)
            return NULL;
        rfs_chunk_discard(chunk);
        chunk->extent = extent;
        extent->chunk = chunk;
    }
    unshelve(chunk);
    set_ahead(chunk, chunk->ahead || for_prefetch);
    if (chunk->pins++ == 0) {
        chunk->chunks->pinned++;
        rfs_node_get(extent->file->node);
    }
    return chunk;
}

void rfs_chunk_borrow(struct rfs_chunk *chunk, struct rfs_extent *extent, char *data,
                      void (*returned)(struct rfs_chunk *chunk))
{
    *chunk = (struct rfs_chunk){ .extent = extent, .returned = returned, .pins = 1 };
    chunk->data = data;
    chunk->chunks = &extent->file->client->chunks;
    rfs_list_init(&chunk->fetches);
    rfs_list_init(&chunk->waiters);
}

struct rfs_chunk *rfs_chunk_hold(struct rfs_chunk *chunk)
{
    chunk->pins++;
    return chunk;
}

void rfs_chunk_unpin(struct rfs_chunk *chunk)
{
    struct rfs_chunks *chunks = chunk->chunks;

    if (--chunk->pins)
        return;
    if (chunk->returned) {
        chunk->returned(chunk);
        return;
    }
    chunks->pinned--;
    shelve(chunk);
    if (chunks->room_wanted)
        rfs_timer_soon(chunks->client->loop, chunks->room_wanted);
    rfs_node_put(chunk->extent->file->node, 1);
}

void rfs_chunk_note_fetched(struct rfs_chunk *chunk, uint32_t blocks, bool prefetched)
{
    uint32_t bytes = rfs_blocks_bytes(blocks, rfs_extent_size(chunk->extent));

    chunk->valid |= blocks;
    chunk->unused_ahead = prefetched ? chunk->unused_ahead | blocks : chunk->unused_ahead & ~blocks;
    chunk->undelivered += bytes;
    if (prefetched)
        chunk->chunks->prefetched_bytes += bytes;
}

void rfs_chunk_note_delivered(struct rfs_chunk *chunk, uint32_t bytes)
{
    chunk->undelivered -= (uint32_t)rfs_min(bytes, chunk->undelivered);
}

void rfs_chunk_note_passed(struct rfs_chunk *chunk)
{
    if (!chunk->ahead)
        return;
    set_ahead(chunk, false);
    if (chunk->pins)
        return;
    unshelve(chunk);
    shelve(chunk);
}
