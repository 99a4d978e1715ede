#include "common/admin/metrics.h"

#include "common/admin/histogram.h"
#include "common/admin/stats.h"
#include "common/text.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

/* The samples of one metric that come from one object. */
struct series {
    FILE *out;
    const char *prefix;
    const struct rfs_metric *metric;
    const json_t *subject;
};

static void write_label(FILE *out, char opening, const char *name, const char *value)
{
    fprintf(out, "%c%s=\"", opening, name);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            fputc('\\', out);
        fputc(*value == '\n' ? 'n' : *value, out);
    }
    fputc('"', out);
}

static void write_field_label(const struct series *series, char opening, char *definition)
{
    const char *name = strsep(&definition, "=");
    char digits[24];

    rfs_text_format(digits, sizeof(digits), "%" PRIu64,
                    rfs_stats_count(series->subject, definition));
    write_label(series->out, opening, name,
                json_is_integer(rfs_stats_at(series->subject, definition))
                    ? digits
                    : rfs_stats_text(series->subject, definition));
}

/* Everything before the value. `label` is one more than the table's, or NULL. */
static void begin_sample(const struct series *series, const char *suffix, const char *label,
                         const char *label_value)
{
    char definitions[256] = "";
    char *rest = series->metric->labels ? definitions : NULL;
    char opening = '{';

    if (rest)
        rfs_text_format(definitions, sizeof(definitions), "%s", series->metric->labels);
    fprintf(series->out, "%s%s%s", series->prefix, series->metric->name, suffix);
    for (; rest; opening = ',')
        write_field_label(series, opening, strsep(&rest, ","));
    if (label)
        write_label(series->out, opening, label, label_value);
    fputs(label || series->metric->labels ? "} " : " ", series->out);
}

static void write_seconds(FILE *out, uint64_t microseconds)
{
    fprintf(out, "%" PRIu64 ".%06" PRIu64 "\n", microseconds / 1000000, microseconds % 1000000);
}

static void write_histogram(const struct series *series, const json_t *histogram)
{
    const json_t *buckets = json_object_get(histogram, "buckets");
    uint64_t so_far = 0;

    for (size_t i = 0; i < RFS_HISTOGRAM_BUCKETS; i++) {
        char bound[24] = "+Inf";

        if (i + 1 < RFS_HISTOGRAM_BUCKETS)
            rfs_text_format(bound, sizeof(bound), "%.9g", (double)rfs_bucket_bound_us(i) / 1e6);
        so_far += rfs_json_get_count(buckets, rfs_bucket_name(i).text);
        begin_sample(series, "_bucket", "le", bound);
        fprintf(series->out, "%" PRIu64 "\n", so_far);
    }
    begin_sample(series, "_sum", NULL, NULL);
    write_seconds(series->out, rfs_json_get_count(histogram, "sum_us"));
    begin_sample(series, "_count", NULL, NULL);
    fprintf(series->out, "%" PRIu64 "\n", so_far);
}

/* `key` is for the table's `by` label. */
static void write_sample(const struct series *series, const char *key, const json_t *value)
{
    const struct rfs_metric *metric = series->metric;

    begin_sample(series, "", metric->by, key);
    if (metric->type == RFS_METRIC_INFO)
        fputs("1\n", series->out);
    else if (metric->is)
        fprintf(series->out, "%d\n", rfs_stats_is(value, "", metric->is));
    else if (json_is_boolean(value))
        fprintf(series->out, "%d\n", json_is_true(value));
    else if (json_is_real(value))
        fprintf(series->out, "%.9g\n", json_real_value(value));
    else if (fnmatch("*_us", metric->path, 0) == 0)
        write_seconds(series->out, rfs_stats_count(value, ""));
    else
        fprintf(series->out, "%" PRIu64 "\n", rfs_stats_count(value, ""));
}

static void write_series(const struct series *series)
{
    json_t *value = rfs_stats_at(series->subject, series->metric->path);
    const char *key;
    json_t *member;

    if (!value || json_is_null(value))
        return;
    if (series->metric->type == RFS_METRIC_HISTOGRAM) {
        write_histogram(series, value);
    } else if (series->metric->by) {
        json_object_foreach (value, key, member)
            write_sample(series, key, member);
    } else {
        write_sample(series, NULL, value);
    }
}

void rfs_metrics_write(FILE *out, const char *prefix, const struct rfs_metric *table,
                       const json_t *stats)
{
    static const char *const type_names[] = { "counter", "gauge", "gauge", "histogram" };

    for (const struct rfs_metric *metric = table; metric->name; metric++) {
        const json_t *members = metric->each ? rfs_stats_at(stats, metric->each) : NULL;
        struct series series = { out, prefix, metric, stats };

        fprintf(out, "# HELP %s%s %s\n", prefix, metric->name, metric->help);
        fprintf(out, "# TYPE %s%s %s\n", prefix, metric->name, type_names[metric->type]);
        if (!metric->each)
            write_series(&series);
        for (size_t i = 0; i < json_array_size(members); i++) {
            series.subject = json_array_get(members, i);
            write_series(&series);
        }
    }
}
