/* The inodes that relays show. Each names the store that has the file or directory, so a client can
 * tell another store's copy behind a relay from a swap or a replacement on one store.
 */
#ifndef RFS_FS_CLIENT_NAMES_INODE_H
#define RFS_FS_CLIENT_NAMES_INODE_H

#include "common/checksum.h"

/* What a relay shows for an inode on that store, even for a zero one. An inode that another relay
 * has shown stays as it is. */
struct rfs_hash rfs_inode_on_store(const struct rfs_hash *store, const struct rfs_hash *inode);
/* Whether it tells one file from another. A store may give no inode, and a relay then shows the
 * same one for all its files. */
bool rfs_inode_identifies(const struct rfs_hash *inode);
/* Whether relays have shown both, and for different stores. */
bool rfs_inodes_differ_in_store(const struct rfs_hash *a, const struct rfs_hash *b);

#endif
