/* Turns a client's path into one of the origin's nodes, as root.h does on a local directory.
 *
 * The relay follows symlinks itself, since its clients differ in whether they want that. Only the
 * origin knows where an absolute one leads, so here that leaves the export.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_RELAY_RESOLVE_H
#define RFS_SERVER_RELAY_RESOLVE_H

#include "fs/client/names/path.h"
#include "server/relay/origin.h"

/* It starts zeroed but for `done`, and may be started again. */
struct rfs_resolution {
    /* Runs once, never inside a call. -ESTALE means that a directory on the way was swapped. */
    void (*done)(struct rfs_resolution *resolution, int result);

    /* These last until it is started again or ended. */
    struct rfs_node *node;   /* NULL after a failure */
    struct rfs_node *parent; /* the directory of the path's last name, if it got that far */
    struct rfs_error error;

    /* The rest is private. */
    const struct rfs_root *root;
    const char *path;
    const char *rest; /* of the path; NULL until the root has been found */
    uint64_t root_swaps;
    uint64_t *above; /* the ids of the directories on the path, if it follows symlinks */
    size_t above_count;
    struct rfs_gatekeeper {
        uint32_t mode;
        uint32_t uid;
        uint32_t gid;
    } gatekeepers[8]; /* directories that not all may search, and that the client does not pass */
    size_t gatekeeper_count; /* may be more than there is room for */
    struct rfs_timer step;
    bool refreshing;
    struct rfs_query refresh;
    struct rfs_path_walk walk;
};

void rfs_resolutions_start(struct rfs_relay *relay);
void rfs_resolutions_stop(struct rfs_relay *relay);

/* Borrows the root and the path. */
void rfs_resolution_start(struct rfs_resolution *resolution, const struct rfs_root *root,
                          const char *path);
/* `done` will not run. Puts its nodes. */
void rfs_resolution_end(struct rfs_resolution *resolution);
/* The node's attributes, narrowed as by rfs_root_narrow. */
struct rfs_attributes rfs_resolution_show(const struct rfs_resolution *resolution);

/* Remembers a directory or a symlink, so that paths through it need not ask the origin. */
void rfs_relay_keep_node(struct rfs_relay *relay, struct rfs_node *node);

#endif
