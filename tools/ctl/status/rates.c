#include "tools/ctl/status/rates.h"

#include "common/admin/stats.h"
#include "common/text.h"
#include "tools/ctl/core/screen.h"

#include <stdlib.h>

struct interval {
    const json_t *before; /* NULL if the counters have started again since */
    const json_t *after;
    uint64_t length_us;
};

static uint64_t growth(const json_t *before, const json_t *after, const char *path)
{
    uint64_t count = rfs_stats_count(after, path);

    return count - rfs_min(rfs_stats_count(before, path), count);
}

static uint64_t each_second(const struct interval *interval, uint64_t count)
{
    double rate = (double)count * 1e6 / (double)interval->length_us;

    return rate < 0x1p62 ? (uint64_t)rate : (uint64_t)1 << 62;
}

static void set_rate(const struct interval *interval, json_t *frame, const char *name,
                     const char *path)
{
    rfs_json_set_count(frame, name,
                       each_second(interval, growth(interval->before, interval->after, path)));
}

static json_t *find_by(const json_t *list, const char *field, const json_t *wanted)
{
    json_t *member;
    size_t index;

    json_array_foreach (list, index, member) {
        if (json_equal(json_object_get(member, field), json_object_get(wanted, field)))
            return member;
    }
    return NULL;
}

/* Copies of a list's members, each with its "rate". */
static json_t *with_rates(const struct interval *interval, const char *path, bool idle_too)
{
    const json_t *earlier = rfs_stats_at(interval->before, path);
    json_t *rows = json_array();
    json_t *member;
    size_t index;

    json_array_foreach (rfs_stats_at(interval->after, path), index, member) {
        uint64_t bytes = growth(find_by(earlier, "id", member), member, "bytes");
        json_t *row = bytes || idle_too ? json_copy(member) : NULL;

        rfs_json_set_count(row, "rate", each_second(interval, bytes));
        json_array_append_new(rows, row);
    }
    return rows;
}

static int by_rate(const void *first, const void *second)
{
    const json_t *a = *(json_t *const *)first;
    const json_t *b = *(json_t *const *)second;
    const char *field = rfs_stats_count(a, "rate") == rfs_stats_count(b, "rate") ? "bytes" : "rate";

    return (rfs_stats_count(a, field) < rfs_stats_count(b, field)) -
           (rfs_stats_count(a, field) > rfs_stats_count(b, field));
}

static json_t *busiest_first(json_t *rows)
{
    rfs_json_sort(rows, by_rate);
    return rows;
}

static void add_to(json_t *row, const char *name, uint64_t count)
{
    rfs_json_set_count(row, name, rfs_json_get_count(row, name) + count);
}

/* Takes the threads. Processes with none at work are left out. */
static json_t *by_process(json_t *threads)
{
    json_t *processes = json_array();
    json_t *thread;
    size_t index;

    json_array_foreach (busiest_first(threads), index, thread) {
        uint64_t rate = rfs_stats_count(thread, "rate");
        json_t *process = find_by(processes, "pid", thread);

        if (!process && rate) {
            process = json_pack("{s:O?, s:O?, s:O?}", "pid", json_object_get(thread, "pid"), "uid",
                                json_object_get(thread, "uid"), "process",
                                json_object_get(thread, "process"));
            if (json_array_append_new(processes, process))
                continue;
        }
        add_to(process, "threads", rate > 0);
        add_to(process, "rate", rate);
        add_to(process, "bytes", rfs_stats_count(thread, "bytes"));
    }
    json_decref(threads);
    return busiest_first(processes);
}

static void add_mount_rates(const struct interval *interval, json_t *frame)
{
    json_t *links = with_rates(interval, "links", true);
    json_t *times = json_object();
    const char *cause;
    json_t *total;

    set_rate(interval, frame, "rate", "bytes.delivered");
    set_rate(interval, frame, "remote_rate", "bytes.remote");
    set_rate(interval, frame, "cache_rate", "bytes.cache");
    json_object_foreach (json_object_get(interval->after, "load_time_us"), cause, total)
        rfs_json_set_count(
            times, cause,
            growth(rfs_stats_at(rfs_stats_at(interval->before, "load_time_us"), cause), total, ""));
    json_object_set_new(frame, "time_us", times);
    json_object_set(frame, "resident", json_object_get(interval->after, "resident"));
    if (json_array_size(json_object_get(interval->after, "servers")) > RFS_SERVERS_SHOWN)
        busiest_first(links);
    json_object_set_new(frame, "links", links);
    json_object_set_new(frame, "files",
                        busiest_first(with_rates(interval, "activity.files", false)));
    json_object_set_new(frame, "processes",
                        by_process(with_rates(interval, "activity.threads", true)));
}

/* A relay that a reload has replaced counts from zero again, and shows no growth that once. */
static json_t *relay_rates(const struct interval *interval)
{
    json_t *rows = json_array();
    json_t *relay;
    size_t index;

    json_array_foreach (json_object_get(interval->after, "relays"), index, relay) {
        const struct interval own = { find_by(json_object_get(interval->before, "relays"), "name",
                                              relay),
                                      relay, interval->length_us };
        json_t *row = json_pack("{s:O?}", "name", json_object_get(relay, "name"));

        set_rate(&own, row, "remote_rate", "bytes.remote");
        set_rate(&own, row, "cache_rate", "bytes.cache");
        set_rate(&own, row, "rate", "bytes.served");
        rfs_json_set_count(row, "saved", rfs_stats_count(relay, "bytes.saved"));
        json_array_append_new(rows, row);
    }
    return rows;
}

static void add_server_rates(const struct interval *interval, json_t *frame)
{
    set_rate(interval, frame, "rate", "bytes.read");
    set_rate(interval, frame, "disk_rate", "bytes.disk");
    rfs_json_set_count(frame, "disk_busy_us",
                       growth(interval->before, interval->after, "disk_busy_us"));
    json_object_set_new(frame, "relays", relay_rates(interval));
    json_object_set_new(frame, "models", busiest_first(with_rates(interval, "models", false)));
    json_object_set_new(frame, "hosts", busiest_first(with_rates(interval, "hosts", false)));
    json_object_set_new(frame, "clients",
                        busiest_first(with_rates(interval, "activity.clients", true)));
}

json_t *rfs_rates_between(const json_t *before, const json_t *after)
{
    bool restarted = rfs_stats_count(before, "pid") != rfs_stats_count(after, "pid") ||
                     rfs_stats_count(before, "uptime_us") > rfs_stats_count(after, "uptime_us");
    struct interval interval = { .before = restarted ? NULL : before, .after = after };
    json_t *frame = json_pack("{s:b, s:s}", "ok", true, "role", rfs_stats_text(after, "role"));

    interval.length_us = rfs_max(growth(interval.before, after, "uptime_us"), 1);
    rfs_json_set_count(frame, "interval_us", interval.length_us);
    if (rfs_stats_is(after, "role", "server"))
        add_server_rates(&interval, frame);
    else
        add_mount_rates(&interval, frame);
    return frame;
}
