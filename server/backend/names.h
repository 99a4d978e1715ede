/* Answers questions about names. These block, write a reply's body, and suit any thread. */
#ifndef RFS_SERVER_BACKEND_NAMES_H
#define RFS_SERVER_BACKEND_NAMES_H

#include "server/backend/root.h"

/* Unless `parent` is zero, it is the inode that the path's directory must have. The look-up fails
 * with ESTALE if something else is in its place, and with ENXIO if nothing is. */
int rfs_names_look_up(const struct rfs_root *root, const char *path, const struct rfs_hash *parent,
                      struct rfs_encoder *reply, struct rfs_error *error);
/* As many entries as fit, from where `cookie` says; 0 is the start. It asks nothing of a filesystem
 * that is mounted on one of the subdirectories. Such an entry is marked as unexamined, and so is
 * one that fails. */
int rfs_names_list(const struct rfs_root *root, const char *path, uint64_t cookie,
                   struct rfs_encoder *reply, struct rfs_error *error);
int rfs_names_measure_space(const struct rfs_root *root, struct rfs_encoder *reply,
                            struct rfs_error *error);

/* A regular file's attributes. It does not block. */
struct rfs_attributes rfs_file_attributes(const struct stat *status);

#endif
