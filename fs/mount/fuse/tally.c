#include "fs/mount/fuse/tally.h"

/* How many places a key may take. */
#define WAYS 8

static size_t find_place(const struct rfs_tally *tally, uint64_t key)
{
    size_t first = rfs_mix(key) % (RFS_TALLY_SIZE / WAYS) * WAYS;
    size_t idlest = first;

    for (size_t i = first; i < first + WAYS; i++) {
        if (tally->keys[i] == key)
            return i;
    }
    for (size_t i = first; i < first + WAYS; i++) {
        if (tally->entries[i].used_us < tally->entries[idlest].used_us)
            idlest = i;
    }
    return idlest;
}

struct rfs_tally_entry *rfs_tally_enter(struct rfs_tally *tally, uint64_t key, uint64_t stale_us,
                                        uint64_t now_us)
{
    size_t place = find_place(tally, key);
    struct rfs_tally_entry *entry = &tally->entries[place];

    if (tally->keys[place] != key || entry->used_us <= stale_us)
        *entry = (struct rfs_tally_entry){ .party.serial = ++tally->last_serial };
    tally->keys[place] = key;
    entry->used_us = now_us;
    return entry;
}
