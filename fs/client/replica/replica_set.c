#include "fs/client/replica/replica_set.h"

#include "fs/client/replica/replica.h"

#include <stdlib.h>

enum { WORD_BITS = 64, REST_WORDS = (RFS_MAX_REPLICAS - 1) / WORD_BITS };

static uint64_t bit_of(const struct rfs_replica *replica)
{
    return (uint64_t)1 << replica->number % WORD_BITS;
}

static uint64_t *word_of(struct rfs_replica_set *set, const struct rfs_replica *replica)
{
    return replica->number < WORD_BITS ? &set->first : &set->rest[replica->number / WORD_BITS - 1];
}

bool rfs_replica_set_add(struct rfs_replica_set *set, const struct rfs_replica *replica)
{
    if (replica->number >= WORD_BITS && !set->rest) {
        set->rest = calloc(REST_WORDS, sizeof(*set->rest));
        if (!set->rest)
            return false;
    }
    *word_of(set, replica) |= bit_of(replica);
    return true;
}

void rfs_replica_set_remove(struct rfs_replica_set *set, const struct rfs_replica *replica)
{
    if (rfs_replica_set_has(set, replica))
        *word_of(set, replica) &= ~bit_of(replica);
}

void rfs_replica_set_clear(struct rfs_replica_set *set)
{
    free(set->rest);
    *set = (struct rfs_replica_set){ 0 };
}

void rfs_replica_set_move(struct rfs_replica_set *to, struct rfs_replica_set *from)
{
    free(to->rest);
    *to = *from;
    *from = (struct rfs_replica_set){ 0 };
}

bool rfs_replica_set_has(const struct rfs_replica_set *set, const struct rfs_replica *replica)
{
    if (!replica)
        return false;
    if (replica->number < WORD_BITS)
        return set->first & bit_of(replica);
    return set->rest && set->rest[replica->number / WORD_BITS - 1] & bit_of(replica);
}

size_t rfs_replica_set_count(const struct rfs_replica_set *set)
{
    size_t count = (size_t)__builtin_popcountll(set->first);

    for (size_t i = 0; set->rest && i < REST_WORDS; i++)
        count += (size_t)__builtin_popcountll(set->rest[i]);
    return count;
}

bool rfs_replica_set_is_empty(const struct rfs_replica_set *set)
{
    return !set->first && (!set->rest || rfs_replica_set_count(set) == 0);
}
