/* The answers to the "stats" and "activity" commands. */
#include "server/admin/admin.h"

#include "common/text.h"
#include "common/version.h"

#include <unistd.h>

static json_t *digest_stats(const struct rfs_local_files *files)
{
    json_t *stats = json_object();

    rfs_json_set_count(stats, "computed", rfs_digester_computed(files->digester));
    rfs_json_set_count(stats, "loaded", files->digests_loaded);
    rfs_json_set_count(stats, "pending", rfs_digester_pending(files->digester));
    return stats;
}

static json_t *arena_stats(const struct rfs_arena *arena)
{
    json_t *stats = json_object();

    rfs_json_set_count(stats, "limit", arena->memory->slot_count * RFS_EXTENT_SIZE);
    rfs_json_set_count(stats, "used", arena->slots_made * RFS_EXTENT_SIZE);
    rfs_json_set_count(stats, "leased", arena->slots_pinned * RFS_EXTENT_SIZE);
    return stats;
}

static json_t *export_stats(const struct rfs_exports *exports)
{
    json_t *stats = json_array();

    for (size_t i = 0; i < exports->count; i++)
        json_array_append_new(
            stats, json_pack("{s:o, s:b, s:o}", "name", rfs_text_json(exports->each[i]->name),
                             "vacant", exports->each[i]->vacancy != RFS_EXPORT_OCCUPIED,
                             "directory", rfs_text_json(rfs_export_source(exports->each[i]))));
    return stats;
}

static void add_usage(const struct rfs_admin *admin, json_t *stats)
{
    const struct rfs_usage *usage = &admin->context->lease_manager->arena.usage;
    json_t *latency = json_object();

    rfs_json_set_count(json_object_get(stats, "bytes"), "read", usage->traffic.read_bytes);
    rfs_json_set_count(json_object_get(stats, "bytes"), "leased", usage->traffic.leased_bytes);
    rfs_json_set_count(stats, "uptime_us", rfs_now_us() - admin->started_us);
    rfs_json_set_count(stats, "disk_busy_us", rfs_usage_disk_busy_us(usage));
    json_object_set_new(latency, "fill", rfs_histogram_json(&usage->fill_times));
    json_object_set_new(latency, "lease", rfs_histogram_json(&usage->lease_times));
    json_object_set_new(stats, "latency", latency);
}

json_t *rfs_admin_stats(const struct rfs_admin *admin)
{
    const struct rfs_session_context *context = admin->context;
    json_t *stats =
        json_pack("{s:i, s:s, s:s}", "pid", getpid(), "role", "server", "version", rfs_version);

    json_object_set_new(stats, "ready", json_true());
    json_object_set_new(stats, "exports", export_stats(&admin->config->exports));
    json_object_set_new(stats, "relays", rfs_relays_stats(&admin->config->exports));
    json_object_set_new(stats, "addresses", rfs_listener_stats(context->listener));
    rfs_json_set_count(stats, "speed_mbps", rfs_listener_speed_mbps(context->listener));
    rfs_json_set_count(stats, "sessions", admin->sessions->by_id.count);
    rfs_json_set_count(stats, "links", admin->sessions->link_count);
    rfs_json_set_count(stats, "leases", context->lease_manager->granted_count);
    rfs_json_set_count(stats, "open_files", context->versions->open.count);
    rfs_json_set_count(stats, "fills", context->lease_manager->arena.fills);
    json_object_set_new(stats, "bytes",
                        json_pack("{s:o}", "disk", rfs_count_json(admin->files->disk_bytes)));
    json_object_set_new(stats, "disks", rfs_disks_stats(admin->files->disks));
    json_object_set_new(stats, "state_dir", rfs_state_dir_stats(&admin->files->state_dir));
    json_object_set_new(stats, "digests", digest_stats(admin->files));
    json_object_set_new(stats, "arena", arena_stats(&context->lease_manager->arena));
    json_object_set_new(stats, "io",
                        json_pack("{s:s, s:s}", "engine", "threads", "reason",
                                  "the thread that checksums an extent also reads it"));
    json_object_set_new(stats, "settings", rfs_server_settings_json(&admin->config->settings));
    json_object_set_new(stats, "reloads", rfs_reloader_stats(&admin->reloader));
    json_object_set_new(stats, "drain", rfs_drainer_stats(&admin->drainer));
    json_object_set_new(stats, "metrics", rfs_exporter_stats(admin->exporter));
    add_usage(admin, stats);
    rfs_admin_add_traffic(admin, stats);
    rfs_error_add_stats(stats);
    return stats;
}

static json_t *client_json(const struct rfs_client_session *session)
{
    json_t *client = json_object();
    size_t key = rfs_admin_key_place(session);
    uint64_t links = 0;

    for (size_t i = 0; i < RFS_MAX_LINKS; i++)
        links += session->link_slots[i].link != NULL;
    /* Every JSON reader keeps 53 bits exactly. */
    rfs_json_set_count(client, "id", rfs_mix(session->entry.key) >> 11);
    rfs_json_set_text(client, "address", rfs_address_text(&session->address).text);
    rfs_json_set_text(client, "state", session->connection ? "ok" : "away");
    rfs_json_set_text(client, "export", session->root.export->name);
    json_object_set_new(client, "key", key ? rfs_count_json(key) : json_null());
    rfs_json_set_count(client, "links", links);
    rfs_json_set_count(client, "open_files", session->opens.count);
    rfs_json_set_count(client, "arena", session->holder.slots_held * RFS_EXTENT_SIZE);
    rfs_json_set_count(client, "bytes", session->holder.traffic.read_bytes);
    rfs_json_set_count(client, "leased", session->holder.traffic.leased_bytes);
    return client;
}

json_t *rfs_admin_activity(const struct rfs_admin *admin)
{
    const struct rfs_list *all = &admin->sessions->all;
    json_t *clients = json_array();

    for (const struct rfs_list *at = all->next; at != all; at = at->next)
        json_array_append_new(
            clients, client_json(container_of(at, struct rfs_client_session, in_sessions)));
    return json_pack("{s:o}", "clients", clients);
}
