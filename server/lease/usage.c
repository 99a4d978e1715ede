#include "server/lease/usage.h"

#include "common/clock.h"

#include <assert.h>

/* More than any link carries between two reports; it keeps a false report from wrapping the
 * counters. */
#define LARGEST_REPORT (64 * RFS_GIB)

void rfs_usage_begin_fill(struct rfs_usage *usage)
{
    if (usage->fills++ == 0)
        usage->busy_since_us = rfs_now_us();
}

void rfs_usage_end_fill(struct rfs_usage *usage, uint64_t took_us)
{
    assert(usage->fills > 0);
    rfs_histogram_add(&usage->fill_times, took_us);
    if (--usage->fills == 0)
        usage->busy_before_us += rfs_now_us() - usage->busy_since_us;
}

uint64_t rfs_usage_disk_busy_us(const struct rfs_usage *usage)
{
    return usage->busy_before_us + (usage->fills ? rfs_now_us() - usage->busy_since_us : 0);
}

struct rfs_grant_times rfs_usage_count_grant(struct rfs_usage *usage, struct rfs_traffic *client,
                                             const struct rfs_label *model, uint64_t length,
                                             uint64_t received_us, uint64_t disk_busy_us)
{
    struct rfs_grant_times times = { .held_us = rfs_now_us() - received_us };

    times.disk_us = rfs_min(rfs_usage_disk_busy_us(usage) - disk_busy_us, times.held_us);
    rfs_histogram_add(&usage->lease_times, times.held_us);
    usage->traffic.leased_bytes += length;
    client->leased_bytes += length;
    rfs_tally_add(&usage->models, model, length, rfs_now_us());
    return times;
}

uint64_t rfs_usage_count_read(struct rfs_usage *usage, struct rfs_traffic *client,
                              const struct rfs_label *host, uint64_t bytes)
{
    bytes = rfs_min(bytes, LARGEST_REPORT);
    client->read_bytes += bytes;
    usage->traffic.read_bytes += bytes;
    rfs_tally_add(&usage->hosts, host, bytes, rfs_now_us());
    return bytes;
}
