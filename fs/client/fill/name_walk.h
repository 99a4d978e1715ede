/* Finds the names that a warmed path needs without a server: all at and below it, and those on the
 * way to it and to what its symlinks lead to.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a walk holds the nodes that it has found until it is finished.
 */
#ifndef RFS_FS_CLIENT_FILL_NAME_WALK_H
#define RFS_FS_CLIENT_FILL_NAME_WALK_H

#include "fs/client/names/path.h"

struct rfs_walked_name {
    struct rfs_node *node;
    struct rfs_walked_name *parent; /* NULL for the root */
    uint32_t number;                /* its place in `all` */
    bool complete;                  /* a directory whose entries are all in the walk */
    struct rfs_list in_all;

    /* The rest is private. */
    bool queued;
    struct rfs_list in_queue;
    struct rfs_table_entry by_node;
};

struct rfs_name_walk {
    /* Runs once for each start, and never inside it. `error` is NULL on success. */
    void (*done)(struct rfs_name_walk *walk, const struct rfs_error *error);
    struct rfs_list all; /* each name after its parent */

    /* The rest is private. */
    struct rfs_client *client;
    struct rfs_table by_node;
    struct rfs_list queue;             /* directories to list, and symlinks to follow */
    bool is_asking;                    /* the query is under way */
    struct rfs_walked_name *directory; /* the one that was listed last */
    struct rfs_listing *entries;       /* its listing, while some are left to visit */
    size_t next_entry;
    struct rfs_query query;
    struct rfs_path_walk path;
    struct rfs_timer step;
    struct rfs_error error;
};

/* The walk starts zeroed but for `done`. */
void rfs_name_walk_init(struct rfs_name_walk *walk, struct rfs_client *client);
/* Adds what a path from the root needs. */
void rfs_name_walk_start(struct rfs_name_walk *walk, const char *path);
/* Adds a node and the way to it. Returns 0 or -errno. */
int rfs_name_walk_include(struct rfs_name_walk *walk, struct rfs_node *node,
                          struct rfs_error *error);
/* At any stage. No `done` follows. */
void rfs_name_walk_finish(struct rfs_name_walk *walk);

#endif
