#include "tools/ctl/status/server.h"

#include "common/admin/stats.h"
#include "common/clock.h"
#include "common/text.h"
#include "tools/ctl/core/relays.h"
#include "tools/ctl/core/screen.h"

#include <inttypes.h>

#define BUSY_WITHIN_US (60 * RFS_SECOND)

enum { LINES_SHOWN = 3 };

static bool is_busy(const json_t *row)
{
    return rfs_stats_count(row, "idle_us") < BUSY_WITHIN_US;
}

/* The busy ones by their bytes, and then the others by their last use. */
static int busiest_first(const void *first, const void *second)
{
    const json_t *a = *(json_t *const *)first;
    const json_t *b = *(json_t *const *)second;
    bool by_bytes = is_busy(a) && is_busy(b);
    uint64_t left = by_bytes ? rfs_stats_count(b, "bytes") : rfs_stats_count(a, "idle_us");
    uint64_t right = by_bytes ? rfs_stats_count(a, "bytes") : rfs_stats_count(b, "idle_us");

    return (left > right) - (left < right);
}

static void print_busiest(const char *label, json_t *rows, const char *name)
{
    json_t *sorted = json_copy(rows);

    rfs_json_sort(sorted, busiest_first);
    for (size_t i = 0; i < rfs_min(json_array_size(sorted), LINES_SHOWN); i++) {
        const json_t *row = json_array_get(sorted, i);
        const char *export = rfs_stats_text(row, "export");

        rfs_say_field(i ? "" : label, "%s%s%s: %s, last %s ago", rfs_stats_text(row, name),
                      *export ? " in " : "", export, rfs_size_at(row, "bytes").text,
                      rfs_duration_at(row, "idle_us").text);
    }
    json_decref(sorted);
}

void rfs_status_print_users(const json_t *stats)
{
    const json_t *part;
    size_t index;

    print_busiest("Models", json_object_get(stats, "models"), "model");
    print_busiest("Hosts", json_object_get(stats, "hosts"), "host");
    json_array_foreach (json_object_get(stats, "keys"), index, part) {
        uint64_t sessions = rfs_stats_count(part, "sessions");

        rfs_say_field(index ? "" : "Keys", "%zu = %s, for %" PRIu64 " session%s", index + 1,
                      rfs_stats_text(part, "file"), sessions, rfs_plural(sessions));
    }
    json_array_foreach (rfs_stats_at(stats, "drain.clients"), index, part) {
        if (index < LINES_SHOWN)
            rfs_say_field(index ? "" : "Drain", "%s", rfs_stats_text(part, "message"));
    }
}

void rfs_status_print_relays(const json_t *stats)
{
    const json_t *relay;
    size_t index;

    json_array_foreach (json_object_get(stats, "relays"), index, relay) {
        const char *transport = rfs_stats_text(relay, "transport.active");
        const json_t *cache = json_object_get(relay, "cache");

        rfs_say_field("Relay", "%s", rfs_relay_summary(relay).text);
        if (rfs_stats_flag(relay, "transport.fallback"))
            rfs_say_field("", "reads over tcp, since %s",
                          rfs_stats_text(relay, "transport.reason"));
        else if (*transport)
            rfs_say_field("", "reads over %s", transport);
        if (json_is_object(cache))
            rfs_say_field("", "%s came from its disk cache in %s",
                          rfs_size_at(relay, "bytes.cache").text,
                          rfs_stats_text(cache, "directory"));
    }
}
