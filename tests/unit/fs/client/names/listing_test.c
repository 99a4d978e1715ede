#include "fs/client/names/listing.h"
#include "tests/unit/assertions.h"
#include "tests/unit/suites.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static uint8_t page_bytes[1024];
static struct rfs_encoder page;
static struct rfs_listing *listing;
static struct rfs_error error;
static uint64_t cookie;

static void set_up(void)
{
    page = RFS_ENCODER(page_bytes);
    listing = rfs_listing_create(&(struct rfs_hash){ { 9 } });
}

static void tear_down(void)
{
    rfs_listing_put(listing);
}

static void put_entry(const char *name, uint32_t mode, const char *target)
{
    rfs_put_text(&page, name);
    rfs_put_attributes(&page, &(struct rfs_attributes){ .mode = mode }, target);
}

static int add_page(bool more)
{
    struct rfs_decoder decoder = { .data = page_bytes };

    rfs_put_text(&page, "");
    rfs_put_u8(&page, more);
    rfs_put_u64(&page, 77);
    decoder.left = page.used;
    page.used = 0;
    return rfs_listing_add_page(listing, &decoder, &cookie, &error);
}

START_TEST(pages_add_up)
{
    struct rfs_lookup_result entry;

    put_entry("file", S_IFREG, "");
    ck_assert_int_eq(add_page(true), 1);
    ck_assert_uint_eq(cookie, 77);
    put_entry("link", S_IFLNK, "../there");
    ck_assert_int_eq(add_page(false), 0);
    ck_assert_uint_eq(listing->count, 2);
    ck_assert(rfs_listing_find(listing, "link", &entry));
    ck_assert_str_eq(entry.target, "../there");
    ck_assert(!rfs_listing_find(listing, "lin", &entry));
}

START_TEST(what_is_not_a_name_is_refused)
{
    static const char *const names[] = { ".", "..", "a/b" };

    put_entry(names[_i], S_IFREG, "");
    assert_failed(add_page(false), &error, "malformed");
}

START_TEST(a_device_is_refused)
{
    put_entry("null", S_IFCHR, "");
    assert_failed(add_page(false), &error, "malformed");
}

START_TEST(empty_pages_cannot_go_on_for_ever)
{
    assert_failed(add_page(true), &error, "malformed");
}

START_TEST(a_page_cannot_lead_back_to_itself)
{
    put_entry("file", S_IFREG, "");
    ck_assert_int_eq(add_page(true), 1);
    put_entry("file", S_IFREG, "");
    assert_failed(add_page(true), &error, "malformed");
}

enum { MANY = 20000 };

static void make_name(char *name, size_t number)
{
    snprintf(name, NAME_MAX, "sample-%zu", number);
}

/* Adds the numbers below `end`, one to a page. Returns the first failure. */
static int add_numbers(size_t end, size_t left_out)
{
    char name[NAME_MAX + 1];
    int result = 0;

    for (size_t i = 0; i < end && result == 0; i++) {
        make_name(name, i);
        if (i != left_out)
            put_entry(name, S_IFREG, "");
        result = add_page(false);
    }
    return result;
}

/* Begins another listing in the pool, and returns the one before. */
static struct rfs_listing *begin_another(struct rfs_listing_pool *pool)
{
    struct rfs_listing *before = listing;

    listing = rfs_listing_create(&before->server);
    listing->pool = pool;
    return before;
}

static void assert_has_numbers(size_t first, size_t end)
{
    struct rfs_lookup_result entry;
    char name[NAME_MAX + 1];
    size_t right = 0;

    ck_assert_uint_eq(listing->count, end - first);
    for (size_t i = first; i < end; i++) {
        make_name(name, i);
        rfs_listing_entry(listing, i - first, &entry);
        right += strcmp(entry.name, name) == 0 && rfs_listing_find(listing, name, NULL);
    }
    ck_assert_uint_eq(right, end - first);
}

START_TEST(a_directory_that_is_listed_again_takes_memory_only_for_its_changes)
{
    struct rfs_listing_pool pool = { .limit = SIZE_MAX };
    struct rfs_listing *first;
    size_t for_one;

    listing->pool = &pool;
    ck_assert_int_eq(add_numbers(MANY, 3), 0);
    for_one = pool.bytes;
    ck_assert_uint_gt(for_one, listing->byte_count);
    first = begin_another(&pool);
    ck_assert_int_eq(add_numbers(MANY, MANY), 0);
    ck_assert_uint_lt(pool.bytes, for_one + for_one / 20);
    ck_assert(!rfs_listing_find(first, "sample-3", NULL));
    rfs_listing_put(first);
    assert_has_numbers(0, MANY);
    rfs_listing_put(begin_another(NULL));
    ck_assert_uint_eq(pool.bytes, 0);
}

START_TEST(a_range_has_the_entries_of_its_listing)
{
    struct rfs_listing *whole;

    ck_assert_int_eq(add_numbers(1000, 1000), 0);
    whole = begin_another(NULL);
    ck_assert_int_eq(rfs_listing_add_range(listing, whole, 7, 500, &error), 0);
    ck_assert_int_eq(rfs_listing_add_range(listing, whole, 507, 490, &error), 0);
    rfs_listing_put(whole);
    assert_has_numbers(7, 997);
}

START_TEST(the_hash_tells_listings_apart)
{
    struct rfs_hash hashes[3];

    for (size_t i = 0; i < 3; i++) {
        ck_assert_int_eq(add_numbers(1000, i / 2), 0);
        hashes[i] = rfs_listing_hash(listing);
        rfs_listing_put(begin_another(NULL));
    }
    ck_assert(rfs_hash_equal(&hashes[0], &hashes[1]));
    ck_assert(!rfs_hash_equal(&hashes[0], &hashes[2]));
}

static bool want_none(void *context, const struct rfs_lookup_result *entry)
{
    (void)context;
    (void)entry;
    return false;
}

START_TEST(a_page_of_unwanted_entries_is_not_empty)
{
    listing->wanted = want_none;
    put_entry("file", S_IFREG, "");
    ck_assert_int_eq(add_page(true), 1);
    ck_assert(listing->count == 0 && listing->abridged);
}

START_TEST(all_listings_together_have_a_limit)
{
    struct rfs_listing_pool pool = { .limit = 256 * RFS_KIB };

    listing->pool = &pool;
    assert_failed(add_numbers(MANY, MANY), &error, "together");
    rfs_listing_put(begin_another(&pool));
    ck_assert_int_eq(add_numbers(100, 100), 0);
    rfs_listing_put(begin_another(NULL));
}

RFS_TESTS(listing)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, pages_add_up);
    tcase_add_loop_test(tests, what_is_not_a_name_is_refused, 0, 3);
    tcase_add_test(tests, a_device_is_refused);
    tcase_add_test(tests, empty_pages_cannot_go_on_for_ever);
    tcase_add_test(tests, a_page_cannot_lead_back_to_itself);
    tcase_add_test(tests, a_directory_that_is_listed_again_takes_memory_only_for_its_changes);
    tcase_add_test(tests, a_range_has_the_entries_of_its_listing);
    tcase_add_test(tests, the_hash_tells_listings_apart);
    tcase_add_test(tests, a_page_of_unwanted_entries_is_not_empty);
    tcase_add_test(tests, all_listings_together_have_a_limit);
}
