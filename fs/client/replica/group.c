#include "fs/client/replica/group.h"

#include "fs/client/core/context.h"

#include <string.h>

enum { SMALLEST_FLEET = 8 };

bool rfs_replicas_share_names(const struct rfs_replica *a, const struct rfs_replica *b)
{
    return a && b &&
           (a == b || (rfs_replica_is_relay(a) &&
                       rfs_hash_equal(&a->peer.session.upstream, &b->peer.session.upstream)));
}

bool rfs_servers_share_names(const struct rfs_replicas *replicas, const struct rfs_hash *a,
                             const struct rfs_hash *b)
{
    return rfs_hash_equal(a, b) ||
           (replicas->relay_count &&
            rfs_replicas_share_names(rfs_replica_with_identity(replicas, a),
                                     rfs_replica_with_identity(replicas, b)));
}

/* Its place among the `count` others in `for_names`: before the first member of a lower rank, or
 * else after the last member. The first to join keeps its place, and so gives the group one. */
static size_t place_in_group(const struct rfs_replica *replica, size_t count, size_t place)
{
    struct rfs_replica *const *others = replica->client->replicas->for_names;

    for (size_t i = 0; i < count; i++) {
        if (!rfs_replicas_share_names(replica, others[i]))
            continue;
        if (others[i]->rank < replica->rank)
            return i;
        place = i + 1;
    }
    return place;
}

/* The rank comes from the address, which a relay keeps when it is started again. */
void rfs_group_join(struct rfs_replica *replica)
{
    struct rfs_replicas *replicas = replica->client->replicas;
    const struct rfs_address_text address = rfs_address_text(&replica->peer.session.first_address);
    const struct rfs_hash hash = rfs_hash_of(address.text, strlen(address.text));
    size_t place;

    replicas->relay_count -= replica->rank != 0;
    replica->rank =
        rfs_replica_is_relay(replica) ? rfs_mix(replicas->host_key ^ rfs_hash_key(&hash)) | 1 : 0;
    replicas->relay_count += replica->rank != 0;
    place = rfs_replica_array_remove(replicas->for_names, replicas->count, replica);
    place = place_in_group(replica, replicas->count - 1, place);
    rfs_replica_array_insert(replicas->for_names, replicas->count - 1, place, replica);
}

bool rfs_replica_set_add_group(struct rfs_replica_set *set, const struct rfs_replica *replica)
{
    const struct rfs_replicas *replicas = replica->client->replicas;
    bool added = rfs_replica_set_add(set, replica);

    for (size_t i = 0; i < replicas->count && rfs_replica_is_relay(replica); i++) {
        if (rfs_replicas_share_names(replica, replicas->each[i]))
            added &= rfs_replica_set_add(set, replicas->each[i]);
    }
    return added;
}

bool rfs_replicas_are_a_fleet(const struct rfs_replicas *replicas)
{
    size_t up = 0;

    for (size_t i = 0; i < replicas->count; i++)
        up += replicas->each[i]->peer.session.up && rfs_replica_is_relay(replicas->each[i]);
    return up >= SMALLEST_FLEET && up > replicas->count / 2;
}
