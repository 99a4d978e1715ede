/* Which of a server's stats Prometheus gets. A tally bounds the labels that clients cause. */
#include "server/admin/admin.h"

#define COUNTER RFS_METRIC_COUNTER
#define GAUGE RFS_METRIC_GAUGE
#define PER_RELAY .each = "relays", .labels = "export=name"

const struct rfs_metric rfs_server_metrics[] = {
    { "info", RFS_METRIC_INFO, "", .help = "The version, and how it reads files.",
      .labels = "version=version,io_engine=io.engine" },
    { "uptime_seconds", GAUGE, "uptime_us", .help = "How long it has run." },
    { "address_verbs", GAUGE, "verbs", "Whether the address takes verbs links.",
      .each = "addresses", .labels = "address=address" },
    { "draining", GAUGE, "drain.draining", .help = "Whether it has sent its clients elsewhere." },
    { "sessions", GAUGE, "sessions", .help = "Mounts that it serves." },
    { "sessions_limit", GAUGE, "settings.max-sessions", .help = "How many it may serve." },
    { "key_sessions", GAUGE, "sessions", "Sessions whose client last showed that key.",
      .each = "keys", .labels = "key=key" },
    { "links", GAUGE, "links", .help = "Data connections." },
    { "leases", GAUGE, "leases", .help = "Leases that are held." },
    { "open_files", GAUGE, "open_files", .help = "Versions of files that are open." },

    { "read_bytes_total", COUNTER, "bytes.read", .help = "Bytes that clients say they have READ." },
    { "leased_bytes_total", COUNTER, "bytes.leased", .help = "Bytes that leases were granted on." },
    { "model_leased_bytes_total", COUNTER, "bytes", "Leased bytes of one model.", .each = "models",
      .labels = "export=export,model=model" },
    { "host_read_bytes_total", COUNTER, "bytes", "Bytes that one host's clients have READ.",
      .each = "hosts", .labels = "host=host" },
    { "disk_bytes_total", COUNTER, "bytes.disk",
      .help = "Bytes read from files, for digests too." },
    { "disk_busy_seconds_total", COUNTER, "disk_busy_us", .help = "Time with a fill under way." },
    { "fills_total", COUNTER, "fills", .help = "Extents read into the arena." },
    { "fill_duration_seconds", RFS_METRIC_HISTOGRAM, "latency.fill",
      .help = "Reading and summing one extent." },
    { "lease_duration_seconds", RFS_METRIC_HISTOGRAM, "latency.lease",
      .help = "From a request for a lease to its grant." },

    { "export_vacant", GAUGE, "vacant", "Whether its directory is gone, or its disk unmounted.",
      .each = "exports", .labels = "export=name" },
    { "disks_hung", GAUGE, "disks.hung", .help = "Exported filesystems that do not answer." },
    { "disks_slow", GAUGE, "disks.slow", .help = "Exported filesystems that answer late." },
    { "disk_stalls_total", COUNTER, "disks.stalls", .help = "Times that one became hung or slow." },
    { "disk_requests_waiting", GAUGE, "disks.waiting", .help = "Requests that wait for a thread." },
    { "state_dir_ok", GAUGE, "state_dir.state", "Whether digests can be loaded and stored.",
      .is = "ok" },

    { "relay_ok", GAUGE, "state", "Whether the relay can reach its origin.", PER_RELAY,
      .is = "ok" },
    { "relay_fetched_bytes_total", COUNTER, "bytes.remote", "Bytes READ from its origin.",
      PER_RELAY },
    { "relay_cache_bytes_total", COUNTER, "bytes.cache", "Bytes read from its disk cache.",
      PER_RELAY },
    { "relay_served_bytes_total", COUNTER, "bytes.served", "Bytes that its clients have READ.",
      PER_RELAY },
    { "relay_saved_bytes", GAUGE, "bytes.saved", "Bytes served, less those fetched.", PER_RELAY },
    { "relay_failovers_total", COUNTER, "failovers", "Failures of links to its origin.",
      PER_RELAY },
    { "relay_tcp_fallback", GAUGE, "transport.fallback", "Whether it has fallen back to TCP.",
      PER_RELAY },

    { "arena_limit_bytes", GAUGE, "arena.limit", .help = "The arena's limit." },
    { "arena_used_bytes", GAUGE, "arena.used", .help = "How much of it holds extents." },
    { "arena_leased_bytes", GAUGE, "arena.leased", .help = "How much of it cannot be reused now." },
    { "digests_computed_total", COUNTER, "digests.computed", .help = "Digests worked out." },
    { "digests_pending", GAUGE, "digests.pending", .help = "Digests still to be worked out." },
    { "errors_total", COUNTER, "errors", .help = "Errors that were logged.", .by = "category" },
    { 0 },
};
