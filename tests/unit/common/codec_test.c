#include "common/codec.h"
#include "tests/unit/suites.h"

static const uint8_t encoded[] = {
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 2, 0, 'h', 'i'
};

START_TEST(fields_are_little_endian)
{
    uint8_t bytes[sizeof(encoded)];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);
    struct rfs_decoder decoder = { .data = encoded, .left = sizeof(encoded) };
    char text[3];

    rfs_put_u8(&encoder, rfs_get_u8(&decoder));
    rfs_put_u16(&encoder, 0x0302);
    ck_assert_uint_eq(rfs_get_u16(&decoder), 0x0302);
    rfs_put_u32(&encoder, 0x07060504);
    ck_assert_uint_eq(rfs_get_u32(&decoder), 0x07060504);
    rfs_put_u64(&encoder, 0x0f0e0d0c0b0a0908);
    ck_assert_uint_eq(rfs_get_u64(&decoder), 0x0f0e0d0c0b0a0908);
    rfs_get_text(&decoder, text, sizeof(text));
    rfs_put_text(&encoder, text);
    ck_assert(!encoder.failed && !decoder.failed && decoder.left == 0);
    ck_assert_mem_eq(bytes, encoded, sizeof(encoded));
}

START_TEST(running_off_the_end_fails_for_good)
{
    uint8_t bytes[3];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);
    struct rfs_decoder decoder = { .data = encoded, .left = 3 };

    rfs_put_u32(&encoder, 1);
    rfs_put_u8(&encoder, 1);
    ck_assert(encoder.failed && encoder.used == 0);
    ck_assert_uint_eq(rfs_get_u32(&decoder), 0);
    ck_assert_uint_eq(rfs_get_u8(&decoder), 0);
    ck_assert(decoder.failed);
}

START_TEST(bad_text_fails_and_is_still_terminated)
{
    static const uint8_t texts[][5] = { { 3, 0, 'a', 'b', 'c' }, { 2, 0, 0, 'b' }, { 255, 255 } };

    for (size_t i = 0; i < RFS_COUNT_OF(texts); i++) {
        struct rfs_decoder decoder = { .data = texts[i], .left = sizeof(texts[i]) };
        char text[3] = { 'x', 'x', 'x' };

        rfs_get_text(&decoder, text, sizeof(text));
        ck_assert(decoder.failed);
        ck_assert_str_eq(text, "");
    }
}

RFS_TESTS(codec)
{
    tcase_add_test(tests, fields_are_little_endian);
    tcase_add_test(tests, running_off_the_end_fails_for_good);
    tcase_add_test(tests, bad_text_fails_and_is_still_terminated);
}
