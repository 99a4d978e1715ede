/* Writes a stats object in Prometheus's text format, as a table of metrics directs. */
#ifndef RFS_COMMON_ADMIN_METRICS_H
#define RFS_COMMON_ADMIN_METRICS_H

#include <jansson.h>
#include <stdio.h>

enum rfs_metric_type {
    RFS_METRIC_COUNTER,
    RFS_METRIC_GAUGE,
    RFS_METRIC_INFO,      /* a gauge that is always 1, for its labels */
    RFS_METRIC_HISTOGRAM, /* from rfs_histogram_json */
};

/* A table ends with a row without a name. Paths are those of common/admin/stats.h. */
struct rfs_metric {
    const char *name;
    enum rfs_metric_type type;
    /* Of a number or a flag. If it ends in "_us", the value is turned into seconds. A metric whose
     * field is missing or null has no sample. */
    const char *path;
    const char *help;
    const char *each;   /* an array: one sample for each member, from which the paths then start */
    const char *labels; /* "NAME=PATH,..." */
    const char *by;     /* `path` is an object: one sample for each key, with this label */
    const char *is;     /* `path` is text: the sample is whether it is this */
};

/* Puts `prefix` before each name. */
void rfs_metrics_write(FILE *out, const char *prefix, const struct rfs_metric *table,
                       const json_t *stats);

#endif
