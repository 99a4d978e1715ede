/* Extended attributes by which a program finds out about the mount that a path is on. Every file
 * and directory has them, and reading them needs no server. */
#ifndef RFS_FS_MOUNT_SETUP_ATTRIBUTES_H
#define RFS_FS_MOUNT_SETUP_ATTRIBUTES_H

/* The path of the mount's control socket. */
#define RFS_ATTRIBUTE_CONTROL "system.rdmafs.control"
/* The id of the file's node, in decimal, for control commands to name it by. */
#define RFS_ATTRIBUTE_NODE "system.rdmafs.node"
/* How librdmafs can read the file without the mount: a JSON object of "version", "source", "path"
 * from the source's root, the client's "options", and the mount's "follow_blobs". Any user may read
 * it; it holds no secret. */
#define RFS_ATTRIBUTE_LOCATION "system.rdmafs.location"
#define RFS_LOCATION_VERSION 1

#define RFS_FILESYSTEM_TYPE "fuse.rdmafs"

#endif
