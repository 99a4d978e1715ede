/* Accounts for the time of a load: what its readers waited for, and for how long.
 *
 * Each moment is shared equally among the waits that are under way, and each share is charged to
 * what that wait was for. A moment without any wait is charged to the reader. So the causes add up
 * to the time on the clock, however many threads read. A zeroed account is ready; nothing here
 * allocates.
 */
#ifndef RFS_FS_CLIENT_CORE_ACCOUNT_H
#define RFS_FS_CLIENT_CORE_ACCOUNT_H

#include "common/admin/histogram.h"
#include "fs/client/core/settings.h"

/* A wait is charged as its steps end; one that is this long is also charged while it lasts. */
#define RFS_LONG_WAIT_US RFS_SECOND

enum rfs_cause {
    RFS_CAUSE_SERVER_DISK,
    RFS_CAUSE_SERVER_MEMORY, /* a lease waited for a slot while the disk was idle */
    RFS_CAUSE_NETWORK,
    RFS_CAUSE_OUTAGE,
    RFS_CAUSE_CACHE_DISK,
    RFS_CAUSE_MAX_RATE,
    RFS_CAUSE_BUFFERS,
    RFS_CAUSE_NAMES,    /* look-ups, listings and opens */
    RFS_CAUSE_DELIVERY, /* the bytes were here, on their way to the kernel */
    RFS_CAUSE_READER,
    RFS_CAUSE_COUNT
};

/* The names of the causes in the stats. */
extern const char *const rfs_cause_names[RFS_CAUSE_COUNT];

struct rfs_spending {
    double us[RFS_CAUSE_COUNT];
};

struct rfs_account {
    struct rfs_spending spent;
    double
        by_replica_us[RFS_MAX_REPLICAS]; /* by replica number; the mount clears it for each load */
    unsigned waits;
    double share_us; /* the sum of all shares, as one endless wait would have got them */
    uint64_t shared_until_us;

    struct rfs_histogram leases;
    struct rfs_histogram transfers;
    struct rfs_histogram cache_reads;
};

/* One party that waits: a request of the kernel's, or an open of a resident file. */
struct rfs_wait {
    double charged_until; /* in terms of `share_us` */
    double presumed_us;   /* charged to a server's disk, until its grant says where it went */
};

void rfs_wait_begin(struct rfs_account *account, struct rfs_wait *wait, uint64_t now_us);
/* These two charge to `cause` the wait's time that is not yet charged. */
void rfs_wait_charge(struct rfs_account *account, struct rfs_wait *wait, enum rfs_cause cause,
                     uint64_t now_us);
void rfs_wait_end(struct rfs_account *account, struct rfs_wait *wait, enum rfs_cause cause,
                  uint64_t now_us);

/* Returns the wait's time that is not yet charged, for the caller to charge. */
double rfs_wait_collect(struct rfs_account *account, struct rfs_wait *wait, uint64_t now_us);

#endif
