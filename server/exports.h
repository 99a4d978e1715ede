/* The exported directories, and the only way to turn a client's path into a descriptor.
 *
 * Exports do not change once loaded, so any thread may use them, but only the loop's thread may
 * submit to their rings and crews. Functions that take a path block.
 */
#ifndef RFS_SERVER_EXPORTS_H
#define RFS_SERVER_EXPORTS_H

#include "common/ring.h"
#include "transport/wire.h"

#include <sys/stat.h>

struct rfs_export {
    char name[NAME_MAX + 1];
    char *directory; /* absolute, without symlinks */
    int fd;
    /* Each has its own, so that a disk that hangs holds up no other export. */
    struct rfs_ring *ring;
    struct rfs_crew *crew;
    size_t fills; /* under way; the arena's, on the loop's thread */
};

struct rfs_exports {
    struct rfs_export *each;
    size_t count;
};

/* The directory that a client mounted. */
struct rfs_root {
    struct rfs_export *export;
    char *below; /* "." or a path inside the export */
};

int rfs_exports_load(struct rfs_exports *exports, struct rfs_loop *loop,
                     char *const *specifications, size_t count, struct rfs_error *error);
/* The export that holds an absolute path without symlinks, or NULL. */
struct rfs_export *rfs_exports_holding(const struct rfs_exports *exports, const char *path);

/* `text` is NAME or NAME/SUBDIR. Does not touch the disk. The caller frees root->below. */
int rfs_root_parse(const struct rfs_exports *exports, const char *text, struct rfs_root *root,
                   struct rfs_error *error);

/* An O_PATH descriptor of what `path` names under the root ("" is the root itself), and its
 * status. A final symlink is not followed. Devices, FIFOs and sockets do not exist. */
int rfs_root_find(const struct rfs_root *root, const char *path, struct stat *status,
                  struct rfs_error *error);

/* Opens for reading the very file that an O_PATH descriptor names. Returns it, or -errno. */
int rfs_reopen(int path_fd);

bool rfs_kind_is_served(mode_t mode);
/* A hash of device, inode, size, mtime and ctime. */
struct rfs_hash rfs_version_of(const struct stat *status);

#endif
