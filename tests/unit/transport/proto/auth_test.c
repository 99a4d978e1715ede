#include "tests/unit/assertions.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"
#include "transport/proto/auth.h"

#include <string.h>

#define KEY "0123456789abcdef0123456789abcdef"

static struct rfs_error error;

static void set_up(void)
{
    scratch_set_up();
    ck_assert_int_eq(rfs_auth_start(&error), 0);
}

static int load(const char *text, size_t length, struct rfs_secret *key)
{
    scratch_write("key", text, length);
    return rfs_key_load("key", key, &error);
}

static bool same_key(const char *first, const char *second, size_t second_length)
{
    struct rfs_secret keys[2];

    ck_assert_int_eq(load(first, strlen(first), &keys[0]), 0);
    ck_assert_int_eq(load(second, second_length, &keys[1]), 0);
    return rfs_secret_equal(&keys[0], &keys[1]);
}

#define SAME_KEY(text) same_key(KEY, text, sizeof(text) - 1)

START_TEST(what_editors_add_to_a_key_does_not_count)
{
    ck_assert(SAME_KEY(KEY "\n"));
    ck_assert(SAME_KEY(" \t" KEY "\r\n\r\n"));
    ck_assert(SAME_KEY("\xef\xbb\xbf" KEY));
    ck_assert(!SAME_KEY(KEY "0"));
    ck_assert(!SAME_KEY(KEY "\0binary"));
}

START_TEST(a_bad_key_file_is_named)
{
    static char huge[5000];
    struct rfs_secret key;

    memset(huge, 'k', sizeof(huge));
    assert_failed(load(huge, sizeof(huge), &key), &error, "not a key");
    assert_failed(load(KEY, strlen(KEY) - 1, &key), &error, "key file key: the key is too short");
    assert_failed(load("", 0, &key), &error, "too short");
    assert_failed(rfs_key_load("absent", &key, &error), &error, "absent: No such file");
    assert_failed(rfs_key_load(".", &key, &error), &error, "Is a directory");
}

START_TEST(a_secret_depends_on_key_purpose_and_transcript)
{
    const struct rfs_secret one = rfs_secret_random();
    const struct rfs_secret other = rfs_secret_random();
    const struct rfs_secret secrets[] = {
        rfs_secret_derive(&one, "a", &one),   rfs_secret_derive(&one, "a", &one),
        rfs_secret_derive(&other, "a", &one), rfs_secret_derive(&one, "b", &one),
        rfs_secret_derive(&one, "a", &other),
    };

    for (size_t i = 1; i < RFS_COUNT_OF(secrets); i++)
        ck_assert_int_eq(rfs_secret_equal(&secrets[0], &secrets[i]), i == 1);
}

START_TEST(every_byte_of_a_ticket_is_vouched_for)
{
    const struct rfs_secret key = rfs_secret_random();
    const struct rfs_secret other = rfs_secret_random();
    struct rfs_ticket ticket =
        rfs_ticket_make(&key, &(struct rfs_ticket_claim){ UINT64_MAX, 2, 3, 4 });
    struct rfs_ticket_claim claim = rfs_ticket_read(&ticket);

    ck_assert(claim.session == UINT64_MAX && claim.serial == 2 && claim.slot == 3);
    ck_assert(rfs_ticket_genuine(&key, &ticket));
    ck_assert(!rfs_ticket_genuine(&other, &ticket));
    for (size_t i = 0; i < RFS_TICKET_SIZE; i++) {
        ticket.bytes[i] ^= 1;
        ck_assert(!rfs_ticket_genuine(&key, &ticket));
        ticket.bytes[i] ^= 1;
    }
}

RFS_TESTS(auth)
{
    tcase_add_checked_fixture(tests, set_up, scratch_tear_down);
    tcase_add_test(tests, what_editors_add_to_a_key_does_not_count);
    tcase_add_test(tests, a_bad_key_file_is_named);
    tcase_add_test(tests, a_secret_depends_on_key_purpose_and_transcript);
    tcase_add_test(tests, every_byte_of_a_ticket_is_vouched_for);
}
