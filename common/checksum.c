#include "common/checksum.h"

#include "common/text.h"

#include <isa-l/crc.h>
#include <string.h>
#include <xxhash.h>

uint32_t rfs_crc32c(const void *data, size_t length)
{
    return ~crc32_iscsi((unsigned char *)data, (int)length, UINT32_MAX);
}

static struct rfs_hash seeded_hash(const void *data, size_t length, uint64_t seed)
{
    XXH128_canonical_t canonical;
    struct rfs_hash hash;

    XXH128_canonicalFromHash(&canonical, XXH3_128bits_withSeed(data, length, seed));
    memcpy(hash.bytes, canonical.digest, sizeof(hash.bytes));
    return hash;
}

struct rfs_hash rfs_hash_of(const void *data, size_t length)
{
    return seeded_hash(data, length, 0);
}

bool rfs_hash_known(const struct rfs_hash *hash)
{
    static const struct rfs_hash unknown;

    return !rfs_hash_equal(hash, &unknown);
}

bool rfs_hash_equal(const struct rfs_hash *a, const struct rfs_hash *b)
{
    return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

struct rfs_hash rfs_hash_xor(const struct rfs_hash *a, const struct rfs_hash *b)
{
    struct rfs_hash both;

    for (size_t i = 0; i < sizeof(both.bytes); i++)
        both.bytes[i] = a->bytes[i] ^ b->bytes[i];
    return both;
}

uint64_t rfs_hash_key(const struct rfs_hash *hash)
{
    uint64_t key = 0;

    for (size_t i = 0; i < sizeof(key); i++)
        key = key << 8 | hash->bytes[i];
    return key;
}

struct rfs_hash_text rfs_hash_text(const struct rfs_hash *hash)
{
    struct rfs_hash_text out;

    for (size_t i = 0; i < sizeof(hash->bytes); i++)
        rfs_text_format(out.text + 2 * i, 3, "%02x", hash->bytes[i]);
    return out;
}

static uint32_t block_sum(const void *extent, uint32_t length, unsigned block)
{
    uint64_t start = block * RFS_BLOCK_SIZE;

    return rfs_crc32c((const char *)extent + start, rfs_min(RFS_BLOCK_SIZE, length - start));
}

void rfs_extent_sum(const void *extent, uint32_t length, struct rfs_extent_sums *sums)
{
    *sums = (struct rfs_extent_sums){ .hash = rfs_hash_of(extent, length) };
    rfs_extent_sum_blocks(extent, length, UINT32_MAX, sums);
}

void rfs_extent_sum_blocks(const void *extent, uint32_t length, uint32_t blocks,
                           struct rfs_extent_sums *sums)
{
    for (unsigned block = 0; block < rfs_block_count(length); block++) {
        if (blocks >> block & 1)
            sums->blocks[block] = block_sum(extent, length, block);
    }
}

uint32_t rfs_extent_verify(const void *extent, uint32_t length, uint32_t blocks,
                           const struct rfs_extent_sums *sums)
{
    uint32_t good = 0;

    for (unsigned block = 0; block < rfs_block_count(length); block++) {
        if ((blocks >> block & 1) && block_sum(extent, length, block) == sums->blocks[block])
            good |= 1U << block;
    }
    return good;
}

struct rfs_hash rfs_content_digest(const struct rfs_hash *extent_hashes, uint64_t file_size)
{
    return seeded_hash(extent_hashes, rfs_extent_count(file_size) * sizeof(*extent_hashes),
                       file_size);
}
