/* The cache's own folder inside `cache_dir`: its lock, its format version and its disk.
 *
 * Threads: every call blocks.
 */
#ifndef RFS_FS_CACHE_DISK_DIRECTORY_H
#define RFS_FS_CACHE_DISK_DIRECTORY_H

#include "common/error.h"

struct rfs_cache_directory {
    int top; /* holds the lock */
    int catalog;
    int contents;
    bool direct; /* the filesystem takes O_DIRECT */
    bool on_fuse;
    bool read_only;
};

struct rfs_disk_space {
    uint64_t total; /* 0 if the filesystem does not say */
    uint64_t available;
    uint64_t folders; /* what the cache's directories themselves take */
};

/* Makes what is missing. Gives -EBUSY while another process has the lock. */
int rfs_cache_directory_open(struct rfs_cache_directory *directory, const char *path,
                             struct rfs_error *error);
/* Whether the directory would do. -EBUSY means that it would, once the mount that has it lets go.
 * If its disk hangs, this soon gives -EINPROGRESS, and leaves a thread behind. */
int rfs_cache_directory_check(const char *path, struct rfs_error *error);
void rfs_cache_directory_close(struct rfs_cache_directory *directory);

struct rfs_disk_space rfs_cache_directory_space(const struct rfs_cache_directory *directory);

#endif
