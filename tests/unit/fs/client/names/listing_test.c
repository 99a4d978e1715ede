#include "fs/client/names/listing.h"
#include "tests/unit/assertions.h"
#include "tests/unit/suites.h"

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

/* Room is made for a whole page, but only its entries are touched, so this costs no memory. */
static int add_vast_page(struct rfs_listing *to)
{
    struct rfs_decoder decoder = { .data = page_bytes, .left = 400 * RFS_MIB };

    memset(page_bytes, 0, sizeof(page_bytes));
    return rfs_listing_add_page(to, &decoder, &cookie, &error);
}

START_TEST(all_listings_together_have_a_limit)
{
    struct rfs_listing *second = rfs_listing_create(&listing->server);
    struct rfs_listing *third = rfs_listing_create(&listing->server);

    ck_assert_int_eq(add_vast_page(listing), 0);
    ck_assert_int_eq(add_vast_page(second), 0);
    assert_failed(add_vast_page(third), &error, "together");
    rfs_listing_put(second);
    ck_assert_int_eq(add_vast_page(third), 0);
    rfs_listing_put(third);
}

RFS_TESTS(listing)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, pages_add_up);
    tcase_add_loop_test(tests, what_is_not_a_name_is_refused, 0, 3);
    tcase_add_test(tests, a_device_is_refused);
    tcase_add_test(tests, empty_pages_cannot_go_on_for_ever);
    tcase_add_test(tests, a_page_cannot_lead_back_to_itself);
    tcase_add_test(tests, all_listings_together_have_a_limit);
}
