/* Leaves the servers that drain, and reports to each how far that has come.
 *
 * A draining server counts as late (fs/client/names/delay.h), so every choice prefers another, and
 * it still serves whoever has no other. This module moves what is tied to it: models whose
 * authority it is, and open files for which no other source is proven.
 *
 * Threads:  the loop's thread only.
 * Lifetime: that of the client.
 */
#ifndef RFS_FS_CLIENT_DRAIN_DRAIN_H
#define RFS_FS_CLIENT_DRAIN_DRAIN_H

#include "fs/client/drain/tree_walk.h"

struct rfs_drains {
    struct rfs_client *client;
    struct rfs_observer observer;
    struct rfs_timer check;
    struct rfs_tree_walk walk;
};

void rfs_drains_init(struct rfs_drains *drains, struct rfs_client *client);
void rfs_drains_stop(struct rfs_drains *drains);

#endif
