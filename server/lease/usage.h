/* How busy the disk is, how long leases take, and what each client gets.
 *
 * A zeroed usage is ready. Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_LEASE_USAGE_H
#define RFS_SERVER_LEASE_USAGE_H

#include "common/admin/histogram.h"
#include "server/lease/tally.h"
#include "transport/proto/wire.h"

/* On verbs a server never sees a READ, so it has only its clients' word for `read_bytes`. */
struct rfs_traffic {
    uint64_t leased_bytes;
    uint64_t read_bytes;
};

struct rfs_usage {
    size_t fills; /* under way */
    uint64_t busy_since_us;
    uint64_t busy_before_us;
    struct rfs_histogram fill_times;
    struct rfs_histogram lease_times;
    struct rfs_traffic traffic;
    struct rfs_tally models; /* the leased bytes */
    struct rfs_tally hosts;  /* the bytes that were READ */
};

void rfs_usage_begin_fill(struct rfs_usage *usage);
void rfs_usage_end_fill(struct rfs_usage *usage, uint64_t took_us);
/* For how long in all a fill has been under way. */
uint64_t rfs_usage_disk_busy_us(const struct rfs_usage *usage);

/* Counts a grant of `length` bytes of a model to a client, whose request came at `received_us`,
 * when rfs_usage_disk_busy_us was `disk_busy_us`. Returns what to tell the client. */
struct rfs_grant_times rfs_usage_count_grant(struct rfs_usage *usage, struct rfs_traffic *client,
                                             const struct rfs_label *model, uint64_t length,
                                             uint64_t received_us, uint64_t disk_busy_us);
/* The client says that it has READ this many more bytes. Returns how many are believed. */
uint64_t rfs_usage_count_read(struct rfs_usage *usage, struct rfs_traffic *client,
                              const struct rfs_label *host, uint64_t bytes);

#endif
