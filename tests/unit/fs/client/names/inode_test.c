#include "fs/client/names/inode.h"
#include "tests/unit/suites.h"

static const struct rfs_hash none;
static const struct rfs_hash inode = { .bytes = { 1, 2, 3 } };
static const struct rfs_hash store = { .bytes = { 4 } };
static const struct rfs_hash other_store = { .bytes = { 5 } };

START_TEST(only_an_inode_that_the_store_gave_identifies_a_file)
{
    struct rfs_hash shown = rfs_inode_on_store(&store, &inode);
    struct rfs_hash shown_for_none = rfs_inode_on_store(&store, &none);

    ck_assert(rfs_inode_identifies(&inode) && rfs_inode_identifies(&shown));
    ck_assert(!rfs_inode_identifies(&none) && !rfs_inode_identifies(&shown_for_none));
}
END_TEST

START_TEST(a_store_that_gives_no_inode_is_still_named)
{
    struct rfs_hash here = rfs_inode_on_store(&store, &none);
    struct rfs_hash there = rfs_inode_on_store(&other_store, &none);

    ck_assert(rfs_inodes_differ_in_store(&here, &there));
}
END_TEST

RFS_TESTS(inode)
{
    tcase_add_test(tests, only_an_inode_that_the_store_gave_identifies_a_file);
    tcase_add_test(tests, a_store_that_gives_no_inode_is_still_named);
}
