/* Finds a version at the origin although its name leads elsewhere, or nowhere. A server still has
 * it if some client holds it open there, such as another relay.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_RELAY_SEEK_H
#define RFS_SERVER_RELAY_SEEK_H

#include "server/relay/origin.h"

/* It starts zeroed but for `done`. */
struct rfs_seek {
    /* Runs once, never inside a call. `node` is NULL if no server has the version. Otherwise
     * `replica` has it open until `done` returns, and `done` must put the node. */
    void (*done)(struct rfs_seek *seek, struct rfs_node *node, struct rfs_replica *replica);

    /* The rest is private. */
    struct rfs_hash version;
    struct rfs_node *parent;
    char name[NAME_MAX + 1];
    struct rfs_seek_call *calls;
    size_t count;
    size_t unanswered;
};

/* The node will be `name` in `parent`, without being what that name leads to. Returns false, and
 * `done` never runs, if no server can be asked. */
bool rfs_seek_start(struct rfs_seek *seek, struct rfs_relay *relay, const struct rfs_hash *version,
                    struct rfs_node *parent, const char *name);
/* `done` will not run. Does nothing unless it is under way. */
void rfs_seek_cancel(struct rfs_seek *seek);

#endif
