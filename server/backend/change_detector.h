/* Tells whether an open file still has the bytes that it had when it was opened.
 *
 * Timestamps alone cannot: chmod, link, unlink and rename move ctime, and a write moves it only
 * as it starts. So the change detector holds a read lease (fcntl F_SETLEASE) where the kernel
 * allows one, which no writer gets past unseen. docs/semantics.md states the gap that remains.
 */
#ifndef RFS_SERVER_BACKEND_CHANGE_DETECTOR_H
#define RFS_SERVER_BACKEND_CHANGE_DETECTOR_H

#include "server/backend/version.h"

#include <sys/stat.h>

/* How a file looked at one moment. */
struct rfs_stat_snapshot {
    struct stat status;
    uint64_t path_hash;
    bool leased;
};

struct rfs_change_detector {
    struct rfs_stat_snapshot baseline;
    uint32_t filesystem; /* its statfs type, or 0 */
    bool leasable;       /* if so, the lack of a lease means that there has been a writer */
    bool leased_throughout;
    uint64_t renew_at_us;
    uint64_t trusted_from_us;
};

/* Below, at or above zero, as for strcmp. */
int rfs_compare_times(const struct timespec *a, const struct timespec *b);
/* Whether every change to a filesystem of this statfs type goes through this kernel. */
bool rfs_filesystem_is_local(uint32_t type);

/* Both block, and suit any thread. They return 0 or -errno. SIGIO must be blocked or handled. */
int rfs_change_detector_start(struct rfs_change_detector *detector, int fd);
int rfs_stat_snapshot_take(int fd, struct rfs_stat_snapshot *snapshot);

/* Whether bytes that were read before the snapshot belong to the version. */
enum rfs_verdict rfs_change_detector_check(struct rfs_change_detector *detector,
                                           const struct rfs_stat_snapshot *snapshot);
/* Whether their hashes may count towards a digest: not while a writer has the file open, nor,
 * where there can be no lease, just after the file has changed. */
bool rfs_change_detector_trusts(const struct rfs_change_detector *detector, uint64_t read_at_us);
/* Whether it is certain that nobody has opened the file for writing since the start. */
bool rfs_change_detector_rules_out_writers(const struct rfs_change_detector *detector, int fd);

/* Gives the lease up if a writer is waiting for it. Call on SIGIO. */
void rfs_change_detector_yield(struct rfs_change_detector *detector, int fd);
/* Takes the lease again if the writers have gone, and have left the timestamps alone. */
void rfs_change_detector_renew(struct rfs_change_detector *detector, int fd);

#endif
