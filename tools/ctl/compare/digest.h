/* Finds out the content digests of files, on servers and here. Any thread may call. */
#ifndef RFS_TOOLS_CTL_COMPARE_DIGEST_H
#define RFS_TOOLS_CTL_COMPARE_DIGEST_H

#include "tools/ctl/compare/tree.h"

/* A server computes digests in the order in which they were asked for, at a limited rate. So ask
 * for files of up to this size in parallel, and afterwards for the others one at a time. */
#define RFS_DIGEST_SMALL_FILE RFS_EXTENT_SIZE

/* Opens the file that `entry` describes, in the tree at `root`. Fails with -EAGAIN if the server
 * has another version by now, or none. */
int rfs_open_listed(struct rdmafs_client *client, const char *root, const struct rfs_entry *entry,
                    struct rdmafs_file **out, struct rfs_error *error);
/* Whether a call on a file that was listed gave `result` because the file has changed since. */
bool rfs_listed_file_changed(int result);
/* Fills `error` from a call on a file that was listed. Returns 0 or -errno, which is -EAGAIN if the
 * file has changed. */
int rfs_check_listed(int result, const struct rfs_entry *entry, struct rfs_error *error);

/* The digest if the server has given it, and else zero. */
struct rfs_hash rfs_digest_if_known(struct rdmafs_file *file);
/* Has the server compute the digest, and waits for as long as a slow disk would take. It is zero if
 * the server has given none by then. Returns 0, or what a read returns if the server is lost. */
int rfs_digest_await(struct rdmafs_file *file, uint64_t size, struct rfs_hash *digest);

/* These read the whole file, and return 0 or -errno: -ESTALE if it is shorter than `size`. */
int rfs_digest_read_remote(struct rdmafs_file *file, uint64_t size, struct rfs_hash *digest);
/* Also writes the bytes to `copy_fd`, unless that is -1. */
int rfs_digest_read_local(int fd, uint64_t size, int copy_fd, struct rfs_hash *digest);

#endif
