#include "common/table.h"
#include "tests/unit/suites.h"

enum { ITEMS = 1000, KEYS = 300 };

static struct item {
    bool inside;
    struct rfs_table_entry entry;
} items[ITEMS];

static void assert_holds_what_is_inside(const struct rfs_table *table)
{
    size_t inside = 0;
    size_t found = 0;
    size_t walked = 0;

    for (size_t i = 0; i < ITEMS; i++)
        inside += items[i].inside;
    for (uint64_t key = 0; key < KEYS; key++) {
        for (struct item *item = RFS_TABLE_FIND(table, key, struct item, entry); item;
             item = RFS_TABLE_FIND_NEXT(item, struct item, entry))
            found += item->inside && (uint64_t)(item - items) % KEYS == key ? 1 : ITEMS;
    }
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(table, entry));)
        walked++;
    ck_assert_uint_eq(table->count, inside);
    ck_assert_uint_eq(found, inside);
    ck_assert_uint_eq(walked, inside);
}

static void release(struct rfs_table_entry *entry)
{
    container_of(entry, struct item, entry)->inside = false;
}

START_TEST(it_follows_random_inserts_and_removals)
{
    struct rfs_table table = { 0 };
    uint64_t random = 1;

    for (int i = 0; i < 3 * ITEMS; i++) {
        size_t index = rfs_random(&random) % ITEMS;

        if (i < 20 || i % 100 == 0)
            assert_holds_what_is_inside(&table);
        if (items[index].inside)
            rfs_table_remove(&table, &items[index].entry);
        else
            rfs_table_insert(&table, &items[index].entry, index % KEYS);
        items[index].inside = !items[index].inside;
    }
    rfs_table_clear(&table, release);
    assert_holds_what_is_inside(&table);
}

RFS_TESTS(table)
{
    tcase_add_test(tests, it_follows_random_inserts_and_removals);
}
