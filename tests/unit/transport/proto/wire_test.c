#include "tests/unit/addresses.h"
#include "tests/unit/suites.h"
#include "transport/proto/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Decodes a message and encodes it again. */
typedef void recode(struct rfs_decoder *in, struct rfs_encoder *out);

static uint8_t sample_bytes[2048];
static struct rfs_encoder sample;

static void set_up(void)
{
    sample = RFS_ENCODER(sample_bytes);
}

static void recode_attributes(struct rfs_decoder *in, struct rfs_encoder *out)
{
    struct rfs_attributes attributes;
    char target[PATH_MAX];

    rfs_get_attributes(in, &attributes, target);
    rfs_put_attributes(out, &attributes, target);
}

static void recode_space(struct rfs_decoder *in, struct rfs_encoder *out)
{
    struct rfs_space space;

    rfs_get_space(in, &space);
    rfs_put_space(out, &space);
}

static void recode_offer(struct rfs_decoder *in, struct rfs_encoder *out)
{
    struct rfs_offer offer;

    rfs_get_offer(in, &offer);
    rfs_put_offer(out, &offer);
}

static void recode_grant(struct rfs_decoder *in, struct rfs_encoder *out)
{
    struct rfs_grant grant;

    rfs_get_grant(in, &grant);
    rfs_put_grant(out, &grant);
}

static void recode_error(struct rfs_decoder *in, struct rfs_encoder *out)
{
    struct rfs_error error;

    rfs_get_error(in, &error);
    rfs_put_error(out, &error);
}

enum verdict { REFUSED, SAME, DIFFERENT };

/* The input is on the heap and just long enough, so that a sanitizer sees any overrun. */
static enum verdict try_sample(recode *recoder, size_t length)
{
    uint8_t *input = malloc(rfs_max(length, 1));
    uint8_t output[sizeof(sample_bytes)];
    struct rfs_encoder out = RFS_ENCODER(output);
    struct rfs_decoder in = { .data = input, .left = length };

    ck_assert_ptr_nonnull(input);
    memcpy(input, sample_bytes, length);
    recoder(&in, &out);
    free(input);
    if (in.failed)
        return REFUSED;
    return out.used == length && memcmp(output, sample_bytes, length) == 0 ? SAME : DIFFERENT;
}

/* An earlier release ends the message `added` bytes sooner. */
static void assert_only_the_whole_decodes(recode *recoder, size_t added)
{
    ck_assert(!sample.failed);
    ck_assert_int_eq(try_sample(recoder, sample.used), SAME);
    for (size_t length = 0; length < sample.used; length++)
        ck_assert_int_eq(try_sample(recoder, length) == REFUSED, length != sample.used - added);
}

static void assert_attributes_refused(struct rfs_attributes attributes)
{
    set_up();
    rfs_put_attributes(&sample, &attributes, "");
    ck_assert_int_eq(try_sample(recode_attributes, sample.used), REFUSED);
}

START_TEST(attributes_decode_whole_and_sane)
{
    const struct rfs_attributes attributes = {
        0120777, 1, 2, 3, 5 * RFS_GIB, { -4, 5 }, { 6, 7 }, rfs_hash_of("v", 1), { { 11 } }, true
    };

    rfs_put_attributes(&sample, &attributes, "../blobs/1");
    assert_only_the_whole_decodes(recode_attributes, 0);
    assert_attributes_refused((struct rfs_attributes){ .size = RFS_LARGEST_FILE + 1 });
    assert_attributes_refused((struct rfs_attributes){ .modified.tv_nsec = 1000000000 });
}

START_TEST(attributes_may_gain_fields)
{
    struct rfs_attributes attributes = { .size = 7 };
    struct rfs_decoder decoder = { .data = sample_bytes };
    char target[PATH_MAX];

    rfs_put_attributes(&sample, &attributes, "");
    rfs_put_u64(&sample, UINT64_MAX);
    rfs_end_record(&sample, sizeof(uint16_t));
    rfs_put_u32(&sample, 42);
    decoder.left = sample.used;
    rfs_get_attributes(&decoder, &attributes, target);
    ck_assert_uint_eq(attributes.size, 7);
    ck_assert_uint_eq(rfs_get_u32(&decoder), 42);
}

START_TEST(space_decodes_whole)
{
    rfs_put_space(&sample, &(struct rfs_space){ 1, 2, 3, 4 });
    assert_only_the_whole_decodes(recode_space, 0);
}

START_TEST(an_offer_decodes_whole_and_bounded)
{
    struct rfs_offer offer = { .count = RFS_MAX_ADDRESSES, .why_no_verbs = "none" };

    for (size_t i = 0; i < offer.count; i++)
        offer.addresses[i] =
            (struct rfs_offered_address){ address_from(i % 2 ? "192.0.2.1:9" : "[2001:db8::1]"),
                                          i % 3 == 0,
                                          i == 1,
                                          { RFS_LAYER_ETHERNET, 400000 },
                                          "mlx5_0" };
    rfs_put_offer(&sample, &offer);
    assert_only_the_whole_decodes(recode_offer, sizeof(uint8_t) + sizeof(uint16_t));
    sample_bytes[0]++; /* the count */
    ck_assert_int_eq(try_sample(recode_offer, sizeof(sample_bytes)), REFUSED);
    sample_bytes[0]--;
    sample_bytes[3] = 5; /* the first family */
    rfs_get_offer(&(struct rfs_decoder){ .data = sample_bytes, .left = sample.used }, &offer);
    ck_assert_uint_eq(offer.count, RFS_MAX_ADDRESSES - 1);
    ck_assert(offer.addresses[0].this_connection);
    ck_assert_uint_eq(offer.addresses[0].traits.speed_mbps, 400000);
    ck_assert_str_eq(offer.why_no_verbs, "none");
}

START_TEST(an_older_offer_says_nothing_of_its_ports)
{
    static const uint8_t older[] = { 1, 8, 0, 4, 192, 0, 2, 1, 9, 0, 1, 0, 0 };
    struct rfs_decoder decoder = { .data = older, .left = sizeof(older) };
    struct rfs_offer offer;

    memset(&offer, 1, sizeof(offer));
    rfs_get_offer(&decoder, &offer);
    ck_assert(!decoder.failed && offer.count == 1 && offer.addresses[0].verbs);
    ck_assert_int_eq(offer.addresses[0].traits.link_layer, RFS_LAYER_UNKNOWN);
    ck_assert_uint_eq(offer.addresses[0].traits.speed_mbps, 0);
    ck_assert_str_eq(offer.addresses[0].device, "");
}

START_TEST(a_grant_decodes_whole_and_bounded)
{
    struct rfs_grant grant = { .address = 1, .lasts_us = 2, .keys.count = RFS_MAX_KEYS };

    rfs_extent_sum("data", 4, &grant.sums);
    for (uint32_t i = 0; i < RFS_MAX_KEYS; i++)
        grant.keys.each[i] = (struct rfs_key){ i, 100 + i };
    ck_assert_uint_eq(rfs_keys_find(&grant.keys, 7)->key, 107);
    ck_assert_ptr_null(rfs_keys_find(&grant.keys, RFS_MAX_KEYS));
    rfs_put_grant(&sample, &grant);
    assert_only_the_whole_decodes(recode_grant, 0);
    sample_bytes[sample.used - RFS_MAX_KEYS * (sizeof(uint16_t) + sizeof(struct rfs_key)) -
                 1]++; /* the count */
    ck_assert_int_eq(try_sample(recode_grant, sizeof(sample_bytes)), REFUSED);
}

START_TEST(an_error_decodes_whole_and_never_as_success)
{
    struct rfs_error error;

    rfs_fail(&error, RFS_CAPACITY, EBUSY, "too many sessions");
    rfs_put_error(&sample, &error);
    assert_only_the_whole_decodes(recode_error, 0);
    error.code = 0;
    set_up();
    rfs_put_error(&sample, &error);
    rfs_get_error(&(struct rfs_decoder){ .data = sample_bytes, .left = sample.used }, &error);
    ck_assert_int_eq(error.code, EPROTO);
}

START_TEST(grants_repeat_no_keys)
{
    const uint32_t remote_keys[] = { 7, 7, 8, 8, 7 };
    struct rfs_granted granted = { .grant.keys = { .each[1].domain = 1, .count = 2 } };
    uint8_t bytes[RFS_COUNT_OF(remote_keys) * RFS_LONGEST_GRANTED];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);
    struct rfs_decoder decoder = { .data = bytes };
    struct rfs_keys sent = { .count = 0 };
    struct rfs_keys received = { .count = 0 };
    size_t sizes[RFS_COUNT_OF(remote_keys)];

    for (size_t i = 0; i < RFS_COUNT_OF(remote_keys); i++) {
        struct rfs_granted decoded;

        granted.id = i;
        granted.grant.keys.each[1].key = remote_keys[i];
        rfs_put_granted(&encoder, &granted, &sent);
        decoder.left = sizes[i] = (size_t)(bytes + encoder.used - decoder.data);
        rfs_get_granted(&decoder, &decoded, &received);
        ck_assert(!decoder.failed && decoder.left == 0 && decoded.id == i && decoded.times.known);
        ck_assert_uint_eq(rfs_keys_find(&decoded.grant.keys, 1)->key, remote_keys[i]);
    }
    ck_assert(sizes[1] < sizes[0] && sizes[2] == sizes[0] && sizes[3] == sizes[1]);
}

START_TEST(a_subset_reaches_64_numbers_from_its_first)
{
    struct rfs_subset subset = { 0 };

    ck_assert(rfs_subset_add(&subset, 100) && rfs_subset_add(&subset, 163));
    ck_assert(!rfs_subset_add(&subset, 99) && !rfs_subset_add(&subset, 164));
    ck_assert(rfs_subset_add(&subset, 101));
    ck_assert_uint_eq(rfs_subset_pop(&subset), 100);
    ck_assert_uint_eq(rfs_subset_pop(&subset), 101);
    ck_assert_uint_eq(rfs_subset_pop(&subset), 163);
    ck_assert_uint_eq(subset.mask, 0);
}

START_TEST(a_name_is_one_component)
{
    ck_assert(rfs_name_valid("...") && rfs_name_valid(".hidden"));
    ck_assert(!rfs_name_valid("") && !rfs_name_valid("a/b"));
    ck_assert(!rfs_name_valid(".") && !rfs_name_valid(".."));
}

RFS_TESTS(wire)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, attributes_decode_whole_and_sane);
    tcase_add_test(tests, attributes_may_gain_fields);
    tcase_add_test(tests, space_decodes_whole);
    tcase_add_test(tests, an_offer_decodes_whole_and_bounded);
    tcase_add_test(tests, an_older_offer_says_nothing_of_its_ports);
    tcase_add_test(tests, a_grant_decodes_whole_and_bounded);
    tcase_add_test(tests, an_error_decodes_whole_and_never_as_success);
    tcase_add_test(tests, grants_repeat_no_keys);
    tcase_add_test(tests, a_subset_reaches_64_numbers_from_its_first);
    tcase_add_test(tests, a_name_is_one_component);
}
