/* An intrusive hash table keyed by 64-bit numbers. Several entries may share a key.
 *
 * A zeroed table is empty. Inserting cannot fail: without memory to grow, chains get longer.
 * Not thread-safe.
 */
#ifndef RFS_COMMON_TABLE_H
#define RFS_COMMON_TABLE_H

#include "common/basics.h"

struct rfs_table_entry {
    struct rfs_table_entry *next;
    uint64_t key;
};

struct rfs_table {
    struct rfs_table_entry **buckets;
    struct rfs_table_entry *only_bucket;
    size_t mask;
    size_t count;
};

void rfs_table_insert(struct rfs_table *table, struct rfs_table_entry *entry, uint64_t key);
/* The entry must be in the table. */
void rfs_table_remove(struct rfs_table *table, struct rfs_table_entry *entry);

/* The first entry with the key, and the next one with the same key; NULL if there is none. */
struct rfs_table_entry *rfs_table_find(const struct rfs_table *table, uint64_t key);
struct rfs_table_entry *rfs_table_find_next(const struct rfs_table_entry *entry);

/* Walks all entries: the one after `entry`, or the first for NULL. No inserts meanwhile. */
struct rfs_table_entry *rfs_table_walk(const struct rfs_table *table,
                                       const struct rfs_table_entry *entry);

/* Empties the table, handing each entry to `release` if that is not NULL. */
void rfs_table_clear(struct rfs_table *table, void (*release)(struct rfs_table_entry *entry));

static inline void *rfs_table_owner(struct rfs_table_entry *entry, size_t offset)
{
    return entry ? (char *)entry - offset : NULL;
}

#define RFS_TABLE_FIND(table, key, type, member)                                                   \
    ((type *)rfs_table_owner(rfs_table_find(table, key), offsetof(type, member)))
#define RFS_TABLE_FIND_NEXT(item, type, member)                                                    \
    ((type *)rfs_table_owner(rfs_table_find_next(&(item)->member), offsetof(type, member)))

#endif
