/* CRC32C for blocks, and XXH3-128 for extents, contents and identities. Any thread may call. */
#ifndef RFS_COMMON_CHECKSUM_H
#define RFS_COMMON_CHECKSUM_H

#include "common/extent.h"

/* In xxHash's canonical byte order. All zeros stands for "not known". */
struct rfs_hash {
    uint8_t bytes[16];
};

/* The checksums and the hash of one extent's bytes. */
struct rfs_extent_sums {
    struct rfs_hash hash;
    uint32_t blocks[RFS_EXTENT_BLOCKS];
};

struct rfs_hash_text {
    char text[2 * sizeof(struct rfs_hash) + 1];
};

uint32_t rfs_crc32c(const void *data, size_t length);

struct rfs_hash rfs_hash_of(const void *data, size_t length);
bool rfs_hash_known(const struct rfs_hash *hash);
bool rfs_hash_equal(const struct rfs_hash *a, const struct rfs_hash *b);
struct rfs_hash rfs_hash_xor(const struct rfs_hash *a, const struct rfs_hash *b);
/* 64 of its bits, as a table key. */
uint64_t rfs_hash_key(const struct rfs_hash *hash);
struct rfs_hash_text rfs_hash_text(const struct rfs_hash *hash);

void rfs_extent_sum(const void *extent, uint32_t length, struct rfs_extent_sums *sums);
/* Sets just the checksums of `blocks`. `extent` is where block 0 is or would be. */
void rfs_extent_sum_blocks(const void *extent, uint32_t length, uint32_t blocks,
                           struct rfs_extent_sums *sums);

/* Returns those of `blocks` that match their checksums. `extent` is where block 0 is or would be.
 */
uint32_t rfs_extent_verify(const void *extent, uint32_t length, uint32_t blocks,
                           const struct rfs_extent_sums *sums);

/* A file's content digest: the hash of its extents' hashes, seeded with its size. */
struct rfs_hash rfs_content_digest(const struct rfs_hash *extent_hashes, uint64_t file_size);

#endif
