#include "common/table.h"

#include <assert.h>
#include <stdlib.h>

static size_t index_of(const struct rfs_table *table, uint64_t key)
{
    return (size_t)rfs_mix(key) & table->mask;
}

static struct rfs_table_entry *chain(const struct rfs_table *table, size_t index)
{
    return table->buckets ? table->buckets[index] : table->only_bucket;
}

static struct rfs_table_entry **bucket_of(struct rfs_table *table, uint64_t key)
{
    return table->buckets ? &table->buckets[index_of(table, key)] : &table->only_bucket;
}

static void link_entry(struct rfs_table *table, struct rfs_table_entry *entry)
{
    struct rfs_table_entry **bucket = bucket_of(table, entry->key);

    entry->next = *bucket;
    *bucket = entry;
}

static void grow(struct rfs_table *table)
{
    size_t size = (table->mask + 1) * 4;
    struct rfs_table larger = { .mask = size - 1, .count = table->count };
    struct rfs_table_entry *entry = rfs_table_walk(table, NULL);

    larger.buckets = calloc(size, sizeof(struct rfs_table_entry *));
    if (!larger.buckets)
        return;
    while (entry) {
        struct rfs_table_entry *next = rfs_table_walk(table, entry);

        link_entry(&larger, entry);
        entry = next;
    }
    free(table->buckets);
    *table = larger;
}

void rfs_table_insert(struct rfs_table *table, struct rfs_table_entry *entry, uint64_t key)
{
    if (table->count > 2 * (table->mask + 1))
        grow(table);
    entry->key = key;
    link_entry(table, entry);
    table->count++;
}

void rfs_table_remove(struct rfs_table *table, struct rfs_table_entry *entry)
{
    struct rfs_table_entry **place = bucket_of(table, entry->key);

    while (*place != entry) {
        assert(*place);
        place = &(*place)->next;
    }
    *place = entry->next;
    table->count--;
}

static struct rfs_table_entry *first_with_key(struct rfs_table_entry *entry, uint64_t key)
{
    while (entry && entry->key != key)
        entry = entry->next;
    return entry;
}

struct rfs_table_entry *rfs_table_find(const struct rfs_table *table, uint64_t key)
{
    return first_with_key(chain(table, index_of(table, key)), key);
}

struct rfs_table_entry *rfs_table_find_next(const struct rfs_table_entry *entry)
{
    return first_with_key(entry->next, entry->key);
}

struct rfs_table_entry *rfs_table_walk(const struct rfs_table *table,
                                       const struct rfs_table_entry *entry)
{
    if (entry && entry->next)
        return entry->next;
    for (size_t i = entry ? index_of(table, entry->key) + 1 : 0; i <= table->mask; i++) {
        if (chain(table, i))
            return chain(table, i);
    }
    return NULL;
}

void rfs_table_clear(struct rfs_table *table, void (*release)(struct rfs_table_entry *entry))
{
    struct rfs_table old = *table;
    struct rfs_table_entry *entry = release ? rfs_table_walk(&old, NULL) : NULL;

    *table = (struct rfs_table){ 0 };
    while (entry) {
        struct rfs_table_entry *next = rfs_table_walk(&old, entry);

        release(entry);
        entry = next;
    }
    free(old.buckets);
}
