/* Counts durations in buckets whose bounds double. A zeroed one is empty. Not thread-safe. */
#ifndef RFS_COMMON_ADMIN_HISTOGRAM_H
#define RFS_COMMON_ADMIN_HISTOGRAM_H

#include "common/basics.h"

#include <jansson.h>

/* From 16 microseconds to 34 seconds, and one more for the rest. */
#define RFS_HISTOGRAM_FIRST_POWER 4
#define RFS_HISTOGRAM_BUCKETS 23

struct rfs_histogram {
    uint64_t buckets[RFS_HISTOGRAM_BUCKETS];
    uint64_t count;
    uint64_t sum_us;
    uint64_t longest_us;
};

struct rfs_bucket_name {
    char text[24];
};

void rfs_histogram_add(struct rfs_histogram *histogram, uint64_t duration_us);

/* The longest duration that a bucket takes; UINT64_MAX for the last. */
uint64_t rfs_bucket_bound_us(size_t bucket);
/* That bound in digits, or "more". */
struct rfs_bucket_name rfs_bucket_name(size_t bucket);

/* {"count", "sum_us", "max_us", "p50_us", "p99_us", "buckets"}. The percentiles are upper bounds.
 * "buckets" has the count of each that is not empty, under its name. */
json_t *rfs_histogram_json(const struct rfs_histogram *histogram);

#endif
