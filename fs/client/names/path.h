/* Resolves paths inside the mount as the kernel would, symlinks included, and finds the symlink
 * through which a file was opened.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_NAMES_PATH_H
#define RFS_FS_CLIENT_NAMES_PATH_H

#include "fs/client/names/query.h"

/* It starts zeroed but for the first four fields, and may be used again from `done` on. */
struct rfs_path_walk {
    /* Runs once, never inside rfs_path_walk_start. `done` must put the file, which is NULL
     * if the name leads to anything else, or out of the mount. */
    void (*done)(struct rfs_path_walk *walk, struct rfs_node *file);
    void (*passed)(struct rfs_path_walk *walk, struct rfs_node *node); /* each step; may be NULL */
    bool any_kind;        /* a directory or a symlink will do too */
    bool keeps_last_link; /* a symlink at the end of the name is not followed */

    int result;          /* for `done`: why there is no node; -EXDEV for a way out of the mount */
    struct rfs_node *at; /* NULL unless it is under way */
    char rest[PATH_MAX];
    unsigned links_followed;
    bool asking;
    struct rfs_query query;
    struct rfs_timer step;
};

void rfs_path_walk_start(struct rfs_path_walk *walk, struct rfs_node *directory, const char *name);
/* `done` will not run. Does nothing unless the walk is under way. */
void rfs_path_walk_cancel(struct rfs_path_walk *walk);

/* Remembers that someone has read the symlink, and so may open what it leads to. */
void rfs_path_note_link(const struct rfs_node *link);
/* The symlink to a file that was read last, or NULL. Adds no reference and asks no server. */
struct rfs_node *rfs_path_link_to(const struct rfs_node *file);

#endif
