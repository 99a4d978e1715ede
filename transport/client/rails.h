/* The rails to one server, and how many links each should have. No I/O. */
#ifndef RFS_TRANSPORT_CLIENT_RAILS_H
#define RFS_TRANSPORT_CLIENT_RAILS_H

#include "transport/provider/link.h"

#define RFS_MAX_RAILS (RFS_MAX_LINKS / 2)
/* The fewest links to a server without the option `qps`. */
#define RFS_USUAL_LINKS 4

struct rfs_rails {
    struct rfs_rail each[RFS_MAX_RAILS];
    size_t count;
};

/* Does nothing if the rail is there already, or if there is no room. */
void rfs_rails_add(struct rfs_rails *rails, const struct rfs_rail *rail);
/* The rail's index, or rails->count if it is not among them. */
size_t rfs_rails_find(const struct rfs_rails *rails, const struct rfs_rail *rail);

/* One rail for each offered address. */
void rfs_rails_for_tcp(const struct rfs_offer *offer, struct rfs_rails *rails);

/* What the rails carry together, where those that meet in a port share it; 0 if it is not known. */
uint64_t rfs_rails_speed_mbps(const struct rfs_rails *rails);
/* How many links it takes to fill a rail; at least one. */
unsigned rfs_rails_links_to_fill(const struct rfs_rails *rails, size_t index);

#endif
