/* Which pairs of ports links should use. No I/O. */
#ifndef RFS_TRANSPORT_CLIENT_RAILS_H
#define RFS_TRANSPORT_CLIENT_RAILS_H

#include "transport/provider/verbs/verbs.h"

struct rfs_rails {
    struct rfs_rail each[RFS_MAX_LINKS / 2];
    size_t count;
};

/* One rail for each offered address. */
void rfs_rails_for_tcp(const struct rfs_offer *offer, struct rfs_rails *rails);

/* The fewest rails that use every port on both sides. Ports pair up within their subnets; those
 * that are left over on both sides are taken to be on a routed fabric, where any two will do. */
void rfs_rails_for_verbs(const struct rfs_offer *offer, const struct rfs_ports *ports,
                         struct rfs_rails *rails);

/* The rail's index, or rails->count if it is not among them. */
size_t rfs_rails_find(const struct rfs_rails *rails, const struct rfs_rail *rail);

#endif
