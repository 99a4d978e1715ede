/* Tells long work that no reader has asked for when its file is deleted or replaced. The server
 * keeps an open file readable, so the work would never find out by itself.
 *
 * The name is looked up again whenever it is stale, and at most once a second.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a watch is embedded in its owner, who holds the node until the watch is stopped.
 */
#ifndef RFS_FS_CLIENT_NAMES_WATCH_H
#define RFS_FS_CLIENT_NAMES_WATCH_H

#include "fs/client/names/query.h"

/* It starts zeroed. */
struct rfs_name_watch {
    struct rfs_node *node;
    void (*gone)(struct rfs_name_watch *watch);
    struct rfs_timer check;
    struct rfs_query query;
    bool asking;
};

/* `gone` runs each second while the name does not lead to the node, never inside this call. */
void rfs_name_watch_start(struct rfs_name_watch *watch, struct rfs_node *node,
                          void (*gone)(struct rfs_name_watch *watch));
/* Does nothing to a watch that is not running. */
void rfs_name_watch_stop(struct rfs_name_watch *watch);

#endif
