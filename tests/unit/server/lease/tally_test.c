#include "server/lease/tally.h"
#include "tests/unit/suites.h"

static void add(struct rfs_tally *tally, uint64_t key, uint64_t bytes, uint64_t now_us)
{
    rfs_tally_add(tally, &(struct rfs_label){ .key = key }, bytes, now_us);
}

START_TEST(a_label_keeps_its_row_until_it_is_idle_and_another_needs_it)
{
    static struct rfs_tally tally;

    for (uint64_t key = 0; key < 1000; key++)
        add(&tally, key, 1, key);
    ck_assert_uint_eq(tally.count, RFS_TALLY_ROWS);
    ck_assert_uint_eq(tally.other.bytes, 1000 - RFS_TALLY_ROWS);

    add(&tally, 0, 5, RFS_TALLY_IDLE_US);
    add(&tally, 999, 7, RFS_TALLY_IDLE_US + 1);
    add(&tally, 998, 9, RFS_TALLY_IDLE_US + 1);
    ck_assert_uint_eq(tally.rows[0].bytes, 6);
    ck_assert_uint_eq(tally.rows[1].label.key, 999);
    ck_assert_uint_eq(tally.rows[1].bytes, 7);
    ck_assert_uint_eq(tally.rows[2].label.key, 2);
    ck_assert_uint_eq(tally.other.bytes, 1000 - RFS_TALLY_ROWS + 9);
}

RFS_TESTS(tally)
{
    tcase_add_test(tests, a_label_keeps_its_row_until_it_is_idle_and_another_needs_it);
}
