/* Which of a mount's stats Prometheus gets. No label comes from a file, a reader or a peer. */
#include "fs/mount/admin/admin.h"

#include "common/admin/stats.h"
#include "common/text.h"

/* With more servers than this, only so many of those in trouble, and of their links, have series.
 */
enum { MOST_SERVERS_WITH_SERIES = 64 };

#define COUNTER RFS_METRIC_COUNTER
#define GAUGE RFS_METRIC_GAUGE
#define HISTOGRAM RFS_METRIC_HISTOGRAM
#define EACH_SERVER .each = "servers", .labels = "server=server,address=address"
#define EACH_LINK                                                                                  \
    .each = "links",                                                                               \
    .labels = "link=id,server=server,address=address,transport=transport,device=device"

static const struct rfs_metric metrics[] = {
    { "info", RFS_METRIC_INFO, "", .help = "What is mounted where.",
      .labels =
          "version=version,source=source,mountpoint=mountpoint,transport=transport.requested" },
    { "uptime_seconds", GAUGE, "uptime_us", .help = "How long this worker has run." },
    { "restarts_total", COUNTER, "restarts", .help = "Workers that replaced one that had ended." },
    { "stuck_workers_total", COUNTER, "stuck_workers",
      .help = "Workers that were replaced because they were stopped or stuck." },
    { "upgrades_total", COUNTER, "upgrades", .help = "Workers that replaced one that served." },
    { "supervised", GAUGE, "supervised", .help = "Whether the mount would outlive this worker." },
    { "ready", GAUGE, "ready", .help = "Whether it is mounted and a server can be read." },
    { "offline", GAUGE, "offline",
      .help = "Whether no server answers, and only warmed models are served." },
    { "fallback", GAUGE, "transport.fallback",
      .help = "Whether transport=auto has fallen back to TCP for some server." },
    { "read_ahead_bytes", GAUGE, "read_ahead", .help = "The kernel's read-ahead, as last set." },

    { "delivered_bytes_total", COUNTER, "bytes.delivered", .help = "Bytes given to the kernel." },
    { "copied_bytes_total", COUNTER, "bytes.copied",
      .help = "Those of them that were copied there." },
    { "remote_bytes_total", COUNTER, "bytes.remote", .help = "Verified bytes from servers." },
    { "failed_reads_total", COUNTER, "failed_reads", .help = "Reads that ended with an error." },
    { "load_seconds_total", COUNTER, "load_time_us", .help = "The time of loads, by where it went.",
      .by = "cause" },
    { "read_duration_seconds", HISTOGRAM, "latency.read",
      .help = "From the kernel's request for a read to its reply." },
    { "lease_duration_seconds", HISTOGRAM, "latency.lease",
      .help = "From asking for a lease to its grant, with the server's disk." },
    { "transfer_duration_seconds", HISTOGRAM, "latency.transfer",
      .help = "Bringing up to one extent over the links." },
    { "cache_read_duration_seconds", HISTOGRAM, "latency.cache",
      .help = "Reading up to one extent from the disk cache." },

    { "errors_total", COUNTER, "errors", .help = "Errors that were logged.", .by = "category" },
    { "checksum_errors_total", COUNTER, "checksum_errors",
      .help = "Bad blocks, from the wire and from the cache." },
    { "failovers_total", COUNTER, "failovers", .help = "Links that broke while in service." },
    { "recoveries_total", COUNTER, "recoveries", .help = "Links that came back." },
    { "fatal_errors_total", COUNTER, "fatal_errors",
      .help = "Failed READs that were no fault of the path." },
    { "reposted_stripes_total", COUNTER, "reposted_stripes",
      .help = "Stripes that moved to another link." },
    { "lease_expiries_total", COUNTER, "lease_expiries",
      .help = "Transfers that outlasted their lease." },
    { "takeovers_total", COUNTER, "takeovers",
      .help = "Files that moved to a replica before their digests were known." },
    { "stranded_models", GAUGE, "stranded.count",
      .help = "Models whose readers wait, since no replica that works has their revision." },

    { "memory_limit_bytes", GAUGE, "memory.limit", .help = "The buffers' limit." },
    { "memory_used_bytes", GAUGE, "memory.used", .help = "How much of it was ever used." },
    { "prefetch_fetched_bytes_total", COUNTER, "prefetch.fetched", .help = "Bytes fetched ahead." },
    { "prefetch_used_bytes_total", COUNTER, "prefetch.used",
      .help = "Bytes fetched ahead that a reader then asked for." },
    { "prefetch_wasted_bytes_total", COUNTER, "prefetch.wasted",
      .help = "Bytes fetched ahead and dropped unread." },

    { "resident_enabled", GAUGE, "resident.enabled", .help = "Whether files are made resident." },
    { "resident_limit_bytes", GAUGE, "resident.limit", .help = "The budget of resident files." },
    { "resident_used_bytes", GAUGE, "resident.used",
      .help = "How much of it is taken, by landings too." },
    { "resident_in_use_bytes", GAUGE, "resident.in_use_bytes",
      .help = "How much of it is open or mapped, and cannot be given back." },
    { "resident_files", GAUGE, "resident.files", .help = "Complete resident files." },
    { "resident_opens_total", COUNTER, "resident.opens",
      .help = "Opens that were passed through to a resident file." },
    { "resident_waits_total", COUNTER, "resident.waits",
      .help = "Files that an open had to wait for." },
    { "resident_evictions_total", COUNTER, "resident.evictions",
      .help = "Resident files that were given back." },
    { "resident_fallbacks_total", COUNTER, "resident.fallbacks",
      .help = "Files of resident_min or more that were read as usual instead." },

    { "cache_ok", GAUGE, "cache.state", .help = "Whether the cache's disk works.", .is = "ok" },
    { "cache_capacity_bytes", GAUGE, "cache.capacity", .help = "What the cache may hold." },
    { "cache_stored_bytes", GAUGE, "cache.stored", .help = "File data in the cache." },
    { "cache_read_bytes_total", COUNTER, "bytes.cache", .help = "Bytes read from the cache." },
    { "cache_written_bytes_total", COUNTER, "cache.written_bytes",
      .help = "Bytes written to the cache." },
    { "cache_evicted_bytes_total", COUNTER, "cache.evicted_bytes",
      .help = "Bytes evicted from the cache." },
    { "cache_disk_errors_total", COUNTER, "cache.disk_errors",
      .help = "Failures of the cache's disk." },
    { "cache_passthrough_opens_total", COUNTER, "cache.passthrough.opens",
      .help = "Opens whose reads the kernel serves from the cache by itself." },

    { "servers", GAUGE, "server_counts.all", .help = "How many servers it has." },
    { "servers_up", GAUGE, "server_counts.up", .help = "How many of them have a session." },
    { "servers_left_out", GAUGE, "server_counts.left_out",
      .help = "Addresses of its host names that are beyond the limit of servers." },
    { "server_up", GAUGE, "state", "Whether there is a session.", EACH_SERVER, .is = "ok" },
    { "server_draining", GAUGE, "draining", "Whether it is draining, or away after a drain.",
      EACH_SERVER },
    { "server_rtt_seconds", GAUGE, "rtt_us", "The session's round trip.", EACH_SERVER },
    { "server_slow_disk", GAUGE, "slow_disk", "Whether its disk is known to be slow or to hang.",
      EACH_SERVER },
    { "server_disk_slowdowns_total", COUNTER, "disk_slowdowns",
      "How often its disk was found to be slow or to hang.", EACH_SERVER },
    { "server_differing_files_total", COUNTER, "differing_files",
      "Files whose bytes on this replica are not those on another.", EACH_SERVER },
    { "server_lagging_models", GAUGE, "lag", "Models in which this replica is known to lag.",
      EACH_SERVER, .by = "kind" },
    { "link_up", GAUGE, "state", "Whether the link takes READs.", EACH_LINK, .is = "ok" },
    { "link_bytes_total", COUNTER, "bytes", "Verified bytes over the link.", EACH_LINK },
    { "link_latency_seconds", GAUGE, "rtt_us", "How long its recent READs took.", EACH_LINK },
    { "link_share_ratio", GAUGE, "weight", "Its share of new READs.", EACH_LINK },
    { "link_failures_total", COUNTER, "failures", "How often it broke in service.", EACH_LINK },
    { 0 },
};

static json_t *stats_of(void *mount)
{
    static const char *const lists[] = { "servers", "links" };
    json_t *stats = rfs_mount_stats(mount);

    if (rfs_stats_count(stats, "server_counts.all") <= MOST_SERVERS_WITH_SERIES)
        return stats;
    rfs_json_set_text(stats, "source", rfs_source_text(rfs_stats_text(stats, "source")).text);
    for (size_t i = 0; i < RFS_COUNT_OF(lists); i++)
        json_object_set_new(
            stats, lists[i],
            rfs_stats_troubled(json_object_get(stats, lists[i]), MOST_SERVERS_WITH_SERIES));
    return stats;
}

int rfs_mount_start_metrics(struct rfs_mount *mount, struct rfs_error *error)
{
    /* The worker before this one may still have the port. */
    struct rfs_exporter_settings settings = { .address = mount->settings->metrics,
                                              .waits_for_port = true,
                                              .prefix = "rdmafs_mount_",
                                              .table = metrics,
                                              .stats = stats_of,
                                              .context = mount };

    return rfs_exporter_create(mount->loop, &settings, &mount->exporter, error);
}
