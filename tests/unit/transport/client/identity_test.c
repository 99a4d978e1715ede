#include "tests/unit/suites.h"
#include "transport/client/identity.h"

static const struct rfs_hash none;
static const struct rfs_hash image = { { 1 } };
static const struct rfs_hash first = { { 2 } };
static const struct rfs_hash second = { { 3 } };
static const struct rfs_hash other_image = { { 4 } };

static struct rfs_session sessions[2];

/* Whether the session knows the server by `wanted` once it has joined. */
static bool joins_as(size_t index, const struct rfs_hash *own, const struct rfs_hash *wanted)
{
    rfs_session_identify(&sessions[index], &image, own);
    rfs_session_settle_identity(&sessions[index], &sessions[!index]);
    return rfs_hash_equal(&sessions[index].server_identity, wanted);
}

static void inherit(size_t index, const struct rfs_hash *identity)
{
    static const struct rfs_secret key;

    rfs_session_inherit(&sessions[index], 1, &key, identity, &(struct rfs_offer){ 0 }, 0);
}

START_TEST(clones_are_known_by_their_own_identities)
{
    ck_assert(joins_as(0, &first, &first));
    ck_assert(joins_as(1, &second, &second));
    ck_assert(joins_as(0, &first, &first));
}

START_TEST(an_upgraded_server_stays_the_same)
{
    ck_assert(joins_as(0, &none, &image));
    ck_assert(joins_as(0, &first, &image));
    ck_assert(joins_as(0, &first, &image));
}

START_TEST(a_downgraded_server_stays_the_same)
{
    ck_assert(joins_as(0, &first, &first));
    ck_assert(joins_as(0, &none, &first));
    ck_assert(joins_as(0, &first, &first));
    rfs_session_identify(&sessions[0], &other_image, &none);
    ck_assert(rfs_hash_equal(&sessions[0].server_identity, &other_image));
}

START_TEST(an_inherited_identity_stays)
{
    const struct rfs_hash *identity = _i ? &image : &first;

    inherit(0, identity);
    ck_assert(joins_as(0, &first, identity));
}

START_TEST(a_clone_that_takes_over_an_address_is_another_server)
{
    inherit(0, &image);
    ck_assert(joins_as(0, &first, &image));
    ck_assert(joins_as(0, &second, &second));
}

START_TEST(a_shared_identity_stays_with_one_clone)
{
    inherit(0, &image);
    inherit(1, &image);
    ck_assert(joins_as(0, &first, &image));
    ck_assert(joins_as(1, &second, &second));
    ck_assert(joins_as(0, &first, &image));
}

START_TEST(a_second_address_leads_to_the_same_server)
{
    inherit(0, &image);
    ck_assert(joins_as(0, &first, &image));
    ck_assert(joins_as(1, &first, &image));
}

static void forget_sessions(void)
{
    sessions[0] = sessions[1] = (struct rfs_session){ 0 };
}

RFS_TESTS(identity)
{
    tcase_add_checked_fixture(tests, forget_sessions, NULL);
    tcase_add_test(tests, clones_are_known_by_their_own_identities);
    tcase_add_test(tests, an_upgraded_server_stays_the_same);
    tcase_add_test(tests, a_downgraded_server_stays_the_same);
    tcase_add_loop_test(tests, an_inherited_identity_stays, 0, 2);
    tcase_add_test(tests, a_clone_that_takes_over_an_address_is_another_server);
    tcase_add_test(tests, a_shared_identity_stays_with_one_clone);
    tcase_add_test(tests, a_second_address_leads_to_the_same_server);
}
