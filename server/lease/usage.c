#include "server/lease/usage.h"

#include "common/text.h"
#include "server/session/session.h"

/* More than any link carries between two reports; it keeps a liar from wrapping the counters. */
#define LARGEST_REPORT (64 * RFS_GIB)

void rfs_usage_begin_fill(struct rfs_usage *usage)
{
    if (usage->fills++ == 0)
        usage->busy_since_us = rfs_now_us();
}

void rfs_usage_end_fill(struct rfs_usage *usage, uint64_t started_us)
{
    uint64_t now = rfs_now_us();

    rfs_histogram_add(&usage->fill_times, now - started_us);
    if (--usage->fills == 0)
        usage->busy_before_us += now - usage->busy_since_us;
}

uint64_t rfs_usage_disk_busy_us(const struct rfs_usage *usage)
{
    return usage->busy_before_us + (usage->fills ? rfs_now_us() - usage->busy_since_us : 0);
}

struct rfs_grant_times rfs_usage_count_grant(struct rfs_usage *usage, struct rfs_traffic *client,
                                             uint64_t length, uint64_t received_us,
                                             uint64_t disk_busy_us)
{
    struct rfs_grant_times times = { .held_us = rfs_now_us() - received_us };

    times.disk_us = rfs_min(rfs_usage_disk_busy_us(usage) - disk_busy_us, times.held_us);
    rfs_histogram_add(&usage->lease_times, times.held_us);
    usage->traffic.leased_bytes += length;
    client->leased_bytes += length;
    return times;
}

void rfs_usage_handle_report(struct rfs_client_session *session, uint64_t bytes)
{
    bytes = rfs_min(bytes, LARGEST_REPORT);
    session->holder.traffic.read_bytes += bytes;
    session->server->lease_manager.arena.usage.traffic.read_bytes += bytes;
}

void rfs_usage_add_stats(const struct rfs_server *server, json_t *stats)
{
    const struct rfs_usage *usage = &server->lease_manager.arena.usage;
    json_t *latency = json_object();

    rfs_json_set_count(json_object_get(stats, "bytes"), "read", usage->traffic.read_bytes);
    rfs_json_set_count(json_object_get(stats, "bytes"), "leased", usage->traffic.leased_bytes);
    rfs_json_set_count(stats, "uptime_us", rfs_now_us() - server->started_us);
    rfs_json_set_count(stats, "disk_busy_us", rfs_usage_disk_busy_us(usage));
    json_object_set_new(latency, "fill", rfs_histogram_json(&usage->fill_times));
    json_object_set_new(latency, "lease", rfs_histogram_json(&usage->lease_times));
    json_object_set_new(stats, "latency", latency);
}

static json_t *client_json(const struct rfs_client_session *session)
{
    json_t *client = json_object();
    uint64_t links = 0;

    for (size_t i = 0; i < RFS_MAX_LINKS; i++)
        links += session->link_slots[i].link != NULL;
    /* Every JSON reader keeps 53 bits exactly. */
    rfs_json_set_count(client, "id", rfs_mix(session->entry.key) >> 11);
    rfs_json_set_text(client, "address", rfs_address_text(&session->address).text);
    rfs_json_set_text(client, "state", session->connection ? "ok" : "away");
    rfs_json_set_text(client, "export", session->root.export->name);
    rfs_json_set_count(client, "links", links);
    rfs_json_set_count(client, "open_files", session->opens.count);
    rfs_json_set_count(client, "arena", session->holder.slots_held * RFS_EXTENT_SIZE);
    rfs_json_set_count(client, "bytes", session->holder.traffic.read_bytes);
    rfs_json_set_count(client, "leased", session->holder.traffic.leased_bytes);
    return client;
}

json_t *rfs_usage_activity(const struct rfs_server *server)
{
    json_t *clients = json_array();

    for (const struct rfs_list *at = server->session_list.next; at != &server->session_list;
         at = at->next)
        json_array_append_new(clients,
                              client_json(container_of(at, struct rfs_client_session, in_server)));
    return json_pack("{s:o}", "clients", clients);
}
