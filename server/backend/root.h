/* The only way to turn a client's paths in a local directory into descriptors.
 *
 * Any thread may use a root that is not being changed. rfs_root_find blocks.
 */
#ifndef RFS_SERVER_BACKEND_ROOT_H
#define RFS_SERVER_BACKEND_ROOT_H

#include "server/backend/exports.h"

/* An O_PATH descriptor of what `path` names under the root ("" is the root itself), and its
 * status. Devices, FIFOs and sockets do not exist. A final symlink is followed only if the root
 * follows symlinks; then one that leads to a directory on `path` itself gives ELOOP.
 * It calls rfs_disk_enter for each filesystem on the way, and fails as that does. */
int rfs_root_find(const struct rfs_root *root, const char *path, struct stat *status,
                  struct rfs_error *error);

/* Narrows the status that rfs_root_find gave with `fd` to what a client may show. It then admits
 * nobody who is shut out by an ACL, or by a directory that the client's kernel does not pass: one
 * above the root, or on the way to a symlink's target. Blocks. Returns 0 or -errno. */
int rfs_root_narrow(const struct rfs_root *root, const char *path, int fd, struct stat *status);

/* Opens for reading the very file that an O_PATH descriptor names. Returns it, or -errno. */
int rfs_reopen(int path_fd);

bool rfs_kind_is_served(mode_t mode);
/* A hash of device, inode, size, mtime and ctime. */
struct rfs_hash rfs_version_of(const struct stat *status);
/* The five u64 of a version that do not depend on where the file is. */
void rfs_put_size_and_times(struct rfs_encoder *encoder, const struct stat *status);

#endif
