#include "common/admin/histogram.h"

#include "common/text.h"

#include <inttypes.h>

#define LAST_BUCKET (RFS_HISTOGRAM_BUCKETS - 1)

uint64_t rfs_bucket_bound_us(size_t bucket)
{
    return bucket < LAST_BUCKET ? (uint64_t)1 << (RFS_HISTOGRAM_FIRST_POWER + bucket) : UINT64_MAX;
}

struct rfs_bucket_name rfs_bucket_name(size_t bucket)
{
    struct rfs_bucket_name name = { "more" };

    if (bucket < LAST_BUCKET)
        rfs_text_format(name.text, sizeof(name.text), "%" PRIu64, rfs_bucket_bound_us(bucket));
    return name;
}

void rfs_histogram_add(struct rfs_histogram *histogram, uint64_t duration_us)
{
    int power = 64 - __builtin_clzll(rfs_max(duration_us, rfs_bucket_bound_us(0)) - 1);

    histogram->buckets[rfs_min((unsigned)power - RFS_HISTOGRAM_FIRST_POWER, LAST_BUCKET)]++;
    histogram->count++;
    histogram->sum_us += duration_us;
    histogram->longest_us = rfs_max(histogram->longest_us, duration_us);
}

static uint64_t percentile_us(const struct rfs_histogram *histogram, unsigned percent)
{
    uint64_t rank = rfs_divide_up(histogram->count * percent, 100);
    size_t bucket = 0;

    for (; bucket < LAST_BUCKET && rank > histogram->buckets[bucket]; bucket++)
        rank -= histogram->buckets[bucket];
    return rfs_min(rfs_bucket_bound_us(bucket), histogram->longest_us);
}

json_t *rfs_histogram_json(const struct rfs_histogram *histogram)
{
    json_t *stats = json_object();
    json_t *buckets = json_object();

    rfs_json_set_count(stats, "count", histogram->count);
    rfs_json_set_count(stats, "sum_us", histogram->sum_us);
    rfs_json_set_count(stats, "max_us", histogram->longest_us);
    rfs_json_set_count(stats, "p50_us", percentile_us(histogram, 50));
    rfs_json_set_count(stats, "p99_us", percentile_us(histogram, 99));
    for (size_t i = 0; i < RFS_HISTOGRAM_BUCKETS; i++) {
        if (histogram->buckets[i])
            rfs_json_set_count(buckets, rfs_bucket_name(i).text, histogram->buckets[i]);
    }
    json_object_set_new(stats, "buckets", buckets);
    return stats;
}
