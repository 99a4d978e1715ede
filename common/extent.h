/* How files are cut up. The wire protocol and every stored format depend on these sizes.
 *
 * A block is what one checksum covers. An extent is what one lease and one hash cover. A set of
 * an extent's blocks is a 32-bit mask, with the first block in the lowest bit.
 */
#ifndef RFS_COMMON_EXTENT_H
#define RFS_COMMON_EXTENT_H

#include "common/basics.h"

#define RFS_BLOCK_SIZE (64 * RFS_KIB)
#define RFS_EXTENT_BLOCKS 32
#define RFS_EXTENT_SIZE (RFS_EXTENT_BLOCKS * RFS_BLOCK_SIZE)

static inline uint64_t rfs_extent_count(uint64_t file_size)
{
    return rfs_divide_up(file_size, RFS_EXTENT_SIZE);
}

/* The extent must be inside the file. */
static inline uint32_t rfs_extent_length(uint64_t file_size, uint64_t extent)
{
    return (uint32_t)rfs_min(RFS_EXTENT_SIZE, file_size - extent * RFS_EXTENT_SIZE);
}

static inline unsigned rfs_block_count(uint64_t length)
{
    return (unsigned)rfs_divide_up(length, RFS_BLOCK_SIZE);
}

/* The blocks that the bytes from `start` up to `end` of an extent touch. */
static inline uint32_t rfs_blocks_between(uint64_t start, uint64_t end)
{
    uint64_t below_end = ((uint64_t)1 << rfs_block_count(end)) - 1;
    uint64_t below_start = ((uint64_t)1 << (start / RFS_BLOCK_SIZE)) - 1;

    return (uint32_t)(below_end & ~below_start);
}

/* The first run of neighbouring blocks in a set. */
static inline uint32_t rfs_blocks_first_run(uint32_t blocks)
{
    return blocks & ~(blocks + (blocks & -blocks));
}

/* Where a set that is not empty starts and ends, in an extent of `length` bytes. */
static inline uint32_t rfs_blocks_start(uint32_t blocks)
{
    return (uint32_t)((unsigned)__builtin_ctz(blocks) * RFS_BLOCK_SIZE);
}

static inline uint32_t rfs_blocks_end(uint32_t blocks, uint32_t length)
{
    return (uint32_t)rfs_min((unsigned)(32 - __builtin_clz(blocks)) * RFS_BLOCK_SIZE, length);
}

/* The bytes in a set, in an extent of `length` bytes. */
static inline uint32_t rfs_blocks_bytes(uint32_t blocks, uint32_t length)
{
    uint64_t whole = (unsigned)__builtin_popcount(blocks) * RFS_BLOCK_SIZE;
    bool has_last = length > 0 && (blocks >> (rfs_block_count(length) - 1) & 1);

    return (uint32_t)(whole - (has_last ? rfs_block_count(length) * RFS_BLOCK_SIZE - length : 0));
}

#endif
