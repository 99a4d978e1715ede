/* A few dozen consecutive entries of a listing. Listings that have the same entries share their
 * blocks, so a directory that is listed again takes memory only for what has changed.
 *
 * The names decide where a block ends. A name that comes or goes therefore changes one block, and
 * does not shift the others.
 *
 * Threads:  one for each pool. Any thread may read a block that is full.
 * Lifetime: a block is reference-counted. Its pool must outlive it.
 */
#ifndef RFS_FS_CLIENT_NAMES_LISTING_BLOCK_H
#define RFS_FS_CLIENT_NAMES_LISTING_BLOCK_H

#include "common/codec.h"
#include "common/table.h"

/* The blocks of one client. It starts zeroed but for its limit. */
struct rfs_listing_pool {
    size_t limit; /* on `bytes`, since a broken server may make every directory endless */
    size_t bytes;
    size_t peak_bytes; /* since memory was last given back to the system */
    struct rfs_table full_blocks;
};

struct rfs_listing_block {
    struct rfs_listing_pool *pool; /* NULL if it is neither shared nor counted */
    struct rfs_table_entry in_pool;
    unsigned references;
    bool full; /* it never changes again */

    uint8_t *bytes; /* the entries in their wire form */
    size_t byte_count;
    size_t byte_room;
    struct rfs_listing_slot {
        uint32_t start;
        uint32_t name_hash;
    } * slots;
    size_t count;
    size_t slot_room;

    /* For the client's user, who finds them zero. */
    uint64_t mark;
    size_t marked_index;
};

/* NULL without memory. */
struct rfs_listing_block *rfs_listing_block_create(struct rfs_listing_pool *pool);
void rfs_listing_block_put(struct rfs_listing_block *block);

/* Adds an encoded entry to a block that is not full. If that fills it and the pool has an equal
 * block, the reference in *place moves to that one. Returns 0 or -ENOMEM. */
int rfs_listing_block_add(struct rfs_listing_block **place, const uint8_t *entry, size_t length,
                          uint32_t name_hash);
/* A decoder of exactly one entry. */
struct rfs_decoder rfs_listing_block_entry(const struct rfs_listing_block *block, size_t index);

/* Gives freed memory back to the system, if the pool has shrunk by much. */
void rfs_listing_pool_trim(struct rfs_listing_pool *pool);

#endif
