/* Extended attributes by which a program finds out about the mount that a path is on. Every file
 * and directory has them, and reading them needs no server. */
#ifndef RFS_FS_MOUNT_ATTRIBUTES_H
#define RFS_FS_MOUNT_ATTRIBUTES_H

/* The path of the mount's control socket. */
#define RFS_ATTRIBUTE_CONTROL "system.rdmafs.control"
/* The id of the file's node, in decimal, for control commands to name it by. */
#define RFS_ATTRIBUTE_NODE "system.rdmafs.node"

#define RFS_FILESYSTEM_TYPE "fuse.rdmafs"

#endif
