/* The content of a directory as a revision would hold it, and the ID of that content.
 *
 * A symlink that stays inside the directory is content. One that leaves it is followed, since it
 * would lead elsewhere from a revision. Names that begin with ".rdmafs" are left out.
 */
#ifndef RFS_TOOLS_CTL_PUBLISH_TREE_H
#define RFS_TOOLS_CTL_PUBLISH_TREE_H

#include "common/checksum.h"
#include "common/error.h"

#include <limits.h>
#include <sys/stat.h>

struct rfs_tree_entry {
    char *name;   /* the path below the root; "." for the root itself */
    char *target; /* of a symlink */
    struct stat status;
    bool is_mount_point;         /* false if a symlink was followed on the way to it */
    struct rfs_hash_text digest; /* of a file, after rfs_tree_identify */
};

struct rfs_tree {
    char root[PATH_MAX];
    int fd;
    struct rfs_tree_entry *entries; /* each directory, and then its entries in byte order */
    size_t count;
    uint64_t files;
    uint64_t bytes;
    bool self_contained;     /* no symlink was followed, and no file has a second name */
    struct rfs_hash_text id; /* after rfs_tree_identify */
};

/* Lists the tree, and reads no file. Free it afterwards, whatever the result. */
int rfs_tree_scan(struct rfs_tree *tree, const char *root, struct rfs_error *error);
void rfs_tree_free(struct rfs_tree *tree);

/* Sets the digests and the ID. With a manifest the digests are taken from that, and the ID is the
 * manifest's revision's only if the names and sizes are the same. */
int rfs_tree_identify(struct rfs_tree *tree, const json_t *manifest, struct rfs_error *error);
/* {"files": [{"name", "size", "digest"}]} of an identified tree; NULL without memory. */
json_t *rfs_tree_manifest(const struct rfs_tree *tree);

/* Fails if a name has come or gone, or a file was written, since the scan. */
int rfs_tree_check_unchanged(const struct rfs_tree *tree, struct rfs_error *error);
/* Fills `error` for an entry that has changed since the scan. */
int rfs_tree_fail_changed(const struct rfs_tree *tree, const char *name, struct rfs_error *error);

/* Computes the digest, as a server would, of a file of `size` bytes, and writes the bytes to
 * `copy_fd` unless that is -1. Returns 0, -ESTALE if the file has another size, or -errno. */
int rfs_digest_file(int directory, const char *name, uint64_t size, int copy_fd,
                    struct rfs_hash_text *digest);

#endif
