/* Bytes read, by file or by thread, in fixed memory: a new key replaces one that has been idle.
 *
 * A zeroed tally is empty. Threads: the loop's thread only.
 */
#ifndef RFS_FS_MOUNT_FUSE_TALLY_H
#define RFS_FS_MOUNT_FUSE_TALLY_H

#include "common/basics.h"

#include <sys/types.h>

#define RFS_UNKNOWN_USER ((uid_t)-1)

#define RFS_TALLY_SIZE 512

/* A file or a reader. */
struct rfs_party {
    uint64_t serial; /* never used again in its tally; 0 for none */
    pid_t process;
    uid_t user;
    char name[200];
};

struct rfs_tally_entry {
    struct rfs_party party;
    bool named;
    uint64_t used_us;
    uint64_t bytes;
    uint64_t reads;
    uint64_t load; /* the serial of the load that `load_bytes` belongs to */
    uint64_t load_bytes;
};

struct rfs_tally {
    uint64_t keys[RFS_TALLY_SIZE];
    struct rfs_tally_entry entries[RFS_TALLY_SIZE];
    uint64_t last_serial;
};

/* The key's entry. It is made afresh if there is none that was used after `stale_us`. */
struct rfs_tally_entry *rfs_tally_enter(struct rfs_tally *tally, uint64_t key, uint64_t stale_us,
                                        uint64_t now_us);

#endif
