#include "common/checksum.h"
#include "tests/unit/suites.h"

#include <string.h>

/* The usual check value, and the examples of RFC 3720, B.4. */
START_TEST(crc32c_matches_known_vectors)
{
    uint8_t bytes[32] = { 0 };

    ck_assert_uint_eq(rfs_crc32c("123456789", 9), 0xe3069283);
    ck_assert_uint_eq(rfs_crc32c(bytes, sizeof(bytes)), 0x8a9136aa);
    memset(bytes, 0xff, sizeof(bytes));
    ck_assert_uint_eq(rfs_crc32c(bytes, sizeof(bytes)), 0x62a8ab43);
}

START_TEST(the_hash_is_xxh3_128_in_canonical_order)
{
    struct rfs_hash hash = rfs_hash_of("", 0);
    struct rfs_hash_text text = rfs_hash_text(&hash);

    ck_assert_str_eq(text.text, "99aa06d3014798d86001c324468d497f");
    ck_assert_uint_eq(rfs_hash_key(&hash), 0x99aa06d3014798d8);
    ck_assert(rfs_hash_known(&hash) && !rfs_hash_known(&(struct rfs_hash){ 0 }));
}

START_TEST(verification_finds_the_damaged_block)
{
    enum { LENGTH = 3 * RFS_BLOCK_SIZE + 5 };
    static uint8_t extent[LENGTH];
    struct rfs_extent_sums sums;

    for (size_t i = 0; i < LENGTH; i++)
        extent[i] = (uint8_t)rfs_mix(i);
    rfs_extent_sum(extent, LENGTH, &sums);
    ck_assert_uint_eq(rfs_extent_verify(extent, LENGTH, UINT32_MAX, &sums), 0xf);
    ck_assert_uint_eq(rfs_extent_verify(extent, LENGTH, 0xa, &sums), 0xa);
    extent[RFS_BLOCK_SIZE] ^= 1;
    extent[LENGTH - 1] ^= 1;
    ck_assert_uint_eq(rfs_extent_verify(extent, LENGTH, 0xf, &sums), 0x5);
}

START_TEST(a_digest_depends_on_order_and_size)
{
    const struct rfs_hash hashes[] = { rfs_hash_of("a", 1), rfs_hash_of("b", 1),
                                       rfs_hash_of("a", 1) };
    struct rfs_hash digest = rfs_content_digest(hashes, 2 * RFS_EXTENT_SIZE);
    struct rfs_hash swapped = rfs_content_digest(hashes + 1, 2 * RFS_EXTENT_SIZE);
    struct rfs_hash shorter = rfs_content_digest(hashes, 2 * RFS_EXTENT_SIZE - 1);

    ck_assert(!rfs_hash_equal(&digest, &swapped));
    ck_assert(!rfs_hash_equal(&digest, &shorter));
}

RFS_TESTS(checksum)
{
    tcase_add_test(tests, crc32c_matches_known_vectors);
    tcase_add_test(tests, the_hash_is_xxh3_128_in_canonical_order);
    tcase_add_test(tests, verification_finds_the_damaged_block);
    tcase_add_test(tests, a_digest_depends_on_order_and_size);
}
