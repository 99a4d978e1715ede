/* A listing of a whole tree, on a server or on a local disk. No symlink in it is followed.
 *
 * A tree is not a snapshot: its directories are listed one after another. Two equal listings in a
 * row are one. A tree does not change, so any thread may read it.
 */
#ifndef RFS_TOOLS_CTL_COMPARE_TREE_H
#define RFS_TOOLS_CTL_COMPARE_TREE_H

#include "common/checksum.h"
#include "common/error.h"
#include "lib/include/rdmafs.h"

#include <limits.h>
#include <time.h>

struct rfs_entry {
    struct rfs_entry **children; /* sorted by name */
    size_t count;
    uint32_t mode;
    uint32_t uid;
    uint32_t gid;
    uint64_t size;
    struct timespec modified;
    /* Of a regular file. It changes with the bytes, the attributes and the links, and the names of
     * one inode share it. */
    struct rfs_hash version;

    /* These are set only in a local tree. */
    uint64_t inode;
    uint64_t mount;
    uint32_t links;
    bool is_reserved; /* it is not content; a server's tree leaves such names out */

    const char *target; /* empty unless it is a symlink */
    const char *name;
    char path[]; /* from the tree's root, whose own is empty */
};

/* Lists what is at `path`, which may be a file and may lead through symlinks. Fails with -EAGAIN if
 * a name below it went away meanwhile. */
int rfs_tree_list_remote(struct rdmafs_client *client, const char *path, struct rfs_entry **out,
                         struct rfs_error *error);
/* Lists an open directory. Reserved directories are not entered. */
int rfs_tree_list_local(int directory, struct rfs_entry **out, struct rfs_error *error);
/* Accepts NULL. */
void rfs_entry_free(struct rfs_entry *root);

/* NULL if there is none, or if `directory` is NULL. */
const struct rfs_entry *rfs_tree_child(const struct rfs_entry *directory, const char *name);

/* Whether two listings have the same names, types, link targets and versions of files. Either may
 * be NULL. Reserved names do not count. */
bool rfs_tree_equal(const struct rfs_entry *a, const struct rfs_entry *b);

/* Steps through several directories together, in the order of their names. Each call sets
 * `children[i]` to the next name's entry in `directories[i]`, or to NULL, and returns one of them;
 * NULL at the end. `positions` starts zeroed, and a directory may be NULL. */
const struct rfs_entry *rfs_tree_next_name(size_t count, const struct rfs_entry *const *directories,
                                           size_t *positions, const struct rfs_entry **children);

struct rfs_joined_path {
    char text[2 * PATH_MAX];
};
/* An entry's path with its tree's in front. Either may be empty. */
struct rfs_joined_path rfs_join_path(const char *root, const char *path);

#endif
