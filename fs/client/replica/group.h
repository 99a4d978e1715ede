/* Relays with the same upstream are a group. They have the same names, though each may have them
 * from another moment, so one member answers for all. A store is in no group.
 *
 * Each host ranks the members in an order of its own, which is the same for all its clients. So a
 * fleet's questions are spread over the group, and a member's loss moves only its own hosts.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_REPLICA_GROUP_H
#define RFS_FS_CLIENT_REPLICA_GROUP_H

#include "fs/client/replica/replica.h"

/* Call it when the replica's session has been given an upstream, or none. It gives a relay its
 * place in `for_names`. */
void rfs_group_join(struct rfs_replica *replica);

/* Whether they are one replica, or members of one group. NULL shares names with none. */
bool rfs_replicas_share_names(const struct rfs_replica *a, const struct rfs_replica *b);
/* The same for two servers' identities. */
bool rfs_servers_share_names(const struct rfs_replicas *replicas, const struct rfs_hash *a,
                             const struct rfs_hash *b);

/* Adds the replica and all that share its names. Returns false if memory ran out. */
bool rfs_replica_set_add_group(struct rfs_replica_set *set, const struct rfs_replica *replica);

/* Whether so many of the replicas are relays, and up, that those which have yet to answer can be
 * taken for relays too. */
bool rfs_replicas_are_a_fleet(const struct rfs_replicas *replicas);

#endif
