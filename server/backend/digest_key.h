/* The key under which a file's digest outlasts a reboot; docs/protocol.md gives the recipe.
 *
 * A version's hash will not do, since device numbers are given out anew at each mount. The key has
 * the file's path and its filesystem's id in their place. It keeps the inode number: two fine-tunes
 * can share a name, a size and an mtime, and one chmod of both gives them the same ctime too.
 */
#ifndef RFS_SERVER_BACKEND_DIGEST_KEY_H
#define RFS_SERVER_BACKEND_DIGEST_KEY_H

#include "common/checksum.h"
#include "server/backend/change_detector.h"

/* Where a file is stored. */
struct rfs_file_place {
    uint32_t filesystem_type;
    uint64_t filesystem_id; /* zero unless it outlasts a reboot */
    uint32_t generation;    /* of the inode; zero if the filesystem does not tell */
    bool has_birth_time;
    uint64_t path_hash; /* of the absolute path */
};

/* Blocks, and suits any thread. Returns 0 or -errno. */
int rfs_file_place_find(int fd, const struct rfs_stat_snapshot *snapshot,
                        struct rfs_file_place *place);
/* Zero if the file's ctime may not be the time of its last change. */
struct rfs_hash rfs_digest_key(const struct stat *status, const struct rfs_file_place *place);

#endif
