/* Tells whether an open file still has the bytes that it had when it was opened.
 *
 * Timestamps alone cannot: chmod, link, unlink and rename move ctime, and a write moves it only
 * as it starts. So the guard holds a read lease (fcntl F_SETLEASE) where the kernel allows one,
 * which no writer gets past unseen. docs/semantics.md states the gap that remains.
 */
#ifndef RFS_SERVER_GUARD_H
#define RFS_SERVER_GUARD_H

#include "common/error.h"

#include <sys/stat.h>

/* How a file looked at one moment. */
struct rfs_glance {
    struct stat status;
    uint64_t place; /* a hash of its path */
    bool leased;
};

struct rfs_guard {
    struct rfs_glance baseline;
    bool writer_seen;
    uint64_t settled_us; /* when it is no longer a file that has only just changed */
};

/* Both block, and suit any thread. They return 0 or -errno. SIGIO must be blocked or handled. */
int rfs_guard_start(struct rfs_guard *guard, int fd);
int rfs_glance_take(int fd, struct rfs_glance *glance);

/* Whether bytes that were read before the glance belong to the version. */
bool rfs_guard_accepts(struct rfs_guard *guard, const struct rfs_glance *glance);
/* Whether their hashes may count towards a digest. */
bool rfs_guard_trusts(const struct rfs_guard *guard, uint64_t read_at_us);

/* Gives the lease up if a writer is waiting for it. Call on SIGIO. */
void rfs_guard_yield(struct rfs_guard *guard, int fd);

#endif
