/* Lists the top of the tree on all replicas before one of them goes away, breadth first.
 *
 * A name that only an absent server has counts as absent, unless the client remembers it. The walk
 * holds the directories, so that they keep their listings.
 *
 * Threads:  the loop's thread only.
 * Lifetime: embedded in its owner, which clears it before the client ends.
 */
#ifndef RFS_FS_CLIENT_DRAIN_TREE_WALK_H
#define RFS_FS_CLIENT_DRAIN_TREE_WALK_H

#include "fs/client/names/query.h"

#define RFS_MOST_WALKED 1024

/* It starts zeroed. */
struct rfs_tree_walk {
    struct rfs_node *directories[RFS_MOST_WALKED];
    size_t count;
    size_t listed; /* the walk is over when this reaches `count` */
    bool is_asking;
    struct rfs_query query;
    struct rfs_timer step;
};

/* Begins at the root, again if need be. It keeps the directories that it holds. */
void rfs_tree_walk_start(struct rfs_tree_walk *walk, struct rfs_node *root);
/* Ends the walk, and keeps its directories. */
void rfs_tree_walk_stop(struct rfs_tree_walk *walk);
/* Ends it and lets them go. */
void rfs_tree_walk_clear(struct rfs_tree_walk *walk);

static inline bool rfs_tree_walk_is_over(const struct rfs_tree_walk *walk)
{
    return walk->listed == walk->count;
}

#endif
