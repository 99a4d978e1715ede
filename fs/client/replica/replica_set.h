/* A set of replicas. It holds the first 64 numbers in place, so only a set with a higher one
 * allocates.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a zeroed set is empty. Clear it before it goes, and do not copy it. It holds a
 * replica's number, which may pass to another replica once that one has been freed.
 */
#ifndef RFS_FS_CLIENT_REPLICA_REPLICA_SET_H
#define RFS_FS_CLIENT_REPLICA_REPLICA_SET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct rfs_replica;

struct rfs_replica_set {
    uint64_t first; /* a bit for each number */
    uint64_t *rest;
};

/* Returns false without memory, and leaves the replica out. */
bool rfs_replica_set_add(struct rfs_replica_set *set, const struct rfs_replica *replica);
void rfs_replica_set_remove(struct rfs_replica_set *set, const struct rfs_replica *replica);
void rfs_replica_set_clear(struct rfs_replica_set *set);
/* Replaces what `to` holds, and leaves `from` empty. */
void rfs_replica_set_move(struct rfs_replica_set *to, struct rfs_replica_set *from);

/* NULL is in no set. */
bool rfs_replica_set_has(const struct rfs_replica_set *set, const struct rfs_replica *replica);
size_t rfs_replica_set_count(const struct rfs_replica_set *set);
bool rfs_replica_set_is_empty(const struct rfs_replica_set *set);

#endif
