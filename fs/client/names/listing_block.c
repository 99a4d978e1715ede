#include "fs/client/names/listing_block.h"

#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define TRIM_AFTER (8 * RFS_MIB)

enum { USUAL_COUNT = 64, MAX_COUNT = 512 };

static size_t footprint(const struct rfs_listing_block *block)
{
    return sizeof(*block) + block->byte_room + block->slot_room * sizeof(*block->slots);
}

static void recount(struct rfs_listing_pool *pool, size_t before, size_t after)
{
    if (!pool)
        return;
    pool->bytes = pool->bytes - before + after;
    pool->peak_bytes = rfs_max(pool->peak_bytes, pool->bytes);
}

struct rfs_listing_block *rfs_listing_block_create(struct rfs_listing_pool *pool)
{
    struct rfs_listing_block *block = malloc(sizeof(*block));

    if (!block)
        return NULL;
    *block = (struct rfs_listing_block){ .pool = pool, .references = 1 };
    recount(pool, 0, footprint(block));
    return block;
}

void rfs_listing_block_put(struct rfs_listing_block *block)
{
    struct rfs_listing_pool *pool = block->pool;

    assert(block->references > 0);
    if (--block->references)
        return;
    if (pool && block->full)
        rfs_table_remove(&pool->full_blocks, &block->in_pool);
    if (pool && pool->full_blocks.count == 0)
        rfs_table_clear(&pool->full_blocks, NULL);
    recount(pool, footprint(block), 0);
    free(block->bytes);
    free(block->slots);
    free(block);
}

/* After a failure the block still has all its entries. */
static int resize(struct rfs_listing_block *block, size_t byte_room, size_t slot_room)
{
    size_t before = footprint(block);
    uint8_t *bytes = realloc(block->bytes, byte_room);
    struct rfs_listing_slot *slots = reallocarray(block->slots, slot_room, sizeof(*slots));

    if (bytes) {
        block->bytes = bytes;
        block->byte_room = byte_room;
    }
    if (slots) {
        block->slots = slots;
        block->slot_room = slot_room;
    }
    recount(block->pool, before, footprint(block));
    return bytes && slots ? 0 : -ENOMEM;
}

/* Returns the block that takes this one's place. */
static struct rfs_listing_block *share(struct rfs_listing_block *block)
{
    struct rfs_table *table = &block->pool->full_blocks;
    struct rfs_hash hash = rfs_hash_of(block->bytes, block->byte_count);
    struct rfs_listing_block *equal =
        RFS_TABLE_FIND(table, rfs_hash_key(&hash), struct rfs_listing_block, in_pool);

    if (equal && equal->byte_count == block->byte_count &&
        memcmp(equal->bytes, block->bytes, block->byte_count) == 0) {
        equal->references++;
        rfs_listing_block_put(block);
        return equal;
    }
    resize(block, block->byte_count, block->count);
    block->full = true;
    rfs_table_insert(table, &block->in_pool, rfs_hash_key(&hash));
    return block;
}

int rfs_listing_block_add(struct rfs_listing_block **place, const uint8_t *entry, size_t length,
                          uint32_t name_hash)
{
    struct rfs_listing_block *block = *place;
    size_t needed = block->byte_count + length;

    assert(!block->full && block->references == 1);
    if ((needed > block->byte_room || block->count == block->slot_room) &&
        resize(block, 2 * needed, 2 * (block->count + 1)))
        return -ENOMEM;
    memcpy(block->bytes + block->byte_count, entry, length);
    block->slots[block->count++] =
        (struct rfs_listing_slot){ (uint32_t)block->byte_count, name_hash };
    block->byte_count = needed;
    if (name_hash % USUAL_COUNT && block->count < MAX_COUNT)
        return 0;
    if (block->pool)
        *place = share(block);
    else
        block->full = true;
    return 0;
}

struct rfs_decoder rfs_listing_block_entry(const struct rfs_listing_block *block, size_t index)
{
    size_t end = index + 1 < block->count ? block->slots[index + 1].start : block->byte_count;

    assert(index < block->count);
    return (struct rfs_decoder){ .data = block->bytes + block->slots[index].start,
                                 .left = end - block->slots[index].start };
}

/* Blocks lie between allocations that last, so free() alone would keep their pages. */
void rfs_listing_pool_trim(struct rfs_listing_pool *pool)
{
    if (pool->peak_bytes - pool->bytes < TRIM_AFTER)
        return;
    pool->peak_bytes = pool->bytes;
    malloc_trim(0);
}
