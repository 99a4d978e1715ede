/* Where the time goes that readers wait.
 *
 * Each moment is shared equally among the waits that are under way, and each share is charged to
 * what that wait was for. A moment without any is the reader's. So the causes add up to the time on
 * the clock, however many threads read. A zeroed account is ready; nothing here allocates.
 */
#ifndef RFS_FS_CLIENT_CORE_ACCOUNT_H
#define RFS_FS_CLIENT_CORE_ACCOUNT_H

#include "common/admin/histogram.h"
#include "fs/client/core/settings.h"

/* A wait is charged as its steps end; one that is this long is also charged while it lasts. */
#define RFS_LONG_WAIT_US RFS_SECOND

struct rfs_buffer;
struct rfs_client;
struct rfs_read;
struct rfs_lease;
struct rfs_read_part;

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

/* As stats have them. */
extern const char *const rfs_cause_names[RFS_CAUSE_COUNT];

struct rfs_spending {
    double us[RFS_CAUSE_COUNT];
};

struct rfs_account {
    struct rfs_spending spent;
    double by_replica_us[RFS_MAX_REPLICAS]; /* by number; its user may clear it */
    unsigned waits;
    double share_us; /* what one wait that never ended would have had */
    uint64_t shared_until_us;

    struct rfs_histogram leases;
    struct rfs_histogram transfers;
    struct rfs_histogram cache_reads;
    uint64_t prefetch_used_bytes;
};

/* One request of the kernel's. */
struct rfs_wait {
    double charged_until; /* in terms of `share_us` */
    double presumed_us;   /* charged to a server's disk, until its grant says where it went */
};

void rfs_wait_begin(struct rfs_account *account, struct rfs_wait *wait, uint64_t now_us);
/* With these two, what is not yet charged goes to `cause`. */
void rfs_wait_charge(struct rfs_account *account, struct rfs_wait *wait, enum rfs_cause cause,
                     uint64_t now_us);
void rfs_wait_end(struct rfs_account *account, struct rfs_wait *wait, enum rfs_cause cause,
                  uint64_t now_us);

/* Charges a read's wait so far to what holds it up now. Call before that changes. */
void rfs_account_read(struct rfs_read *read);
/* The same for every read that has waited long, so that a stall shows while it lasts. A grant may
 * move some of that from RFS_CAUSE_SERVER_DISK to another cause. */
void rfs_account_stalled_reads(struct rfs_client *client);
void rfs_account_delivery(const struct rfs_read_part *part);

/* A step of a fetch has ended: these charge the reads that wait for its blocks. */
void rfs_account_throttling(struct rfs_buffer *buffer, uint32_t blocks);
void rfs_account_cache_read(struct rfs_buffer *buffer, uint32_t blocks, uint64_t started_us);
void rfs_account_lease(struct rfs_buffer *buffer, uint32_t blocks, const struct rfs_lease *lease);
void rfs_account_transfer(struct rfs_buffer *buffer, uint32_t blocks, const struct rfs_lease *lease,
                          uint64_t started_us);

#endif
