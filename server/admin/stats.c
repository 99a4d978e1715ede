#include "server/server.h"

#include "common/text.h"

#include <unistd.h>

static json_t *digest_stats(const struct rfs_server *server)
{
    json_t *stats = json_object();

    rfs_json_set_count(stats, "computed", rfs_digester_computed(server->digester));
    rfs_json_set_count(stats, "loaded", server->versions.digests_loaded);
    rfs_json_set_count(stats, "pending", rfs_digester_pending(server->digester));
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
        json_array_append_new(stats,
                              json_pack("{s:o, s:o}", "name", rfs_text_json(exports->each[i]->name),
                                        "directory", rfs_text_json(exports->each[i]->directory)));
    return stats;
}

json_t *rfs_server_stats(const struct rfs_server *server)
{
    json_t *stats =
        json_pack("{s:i, s:s, s:s}", "pid", getpid(), "role", "server", "version", RFS_VERSION);

    json_object_set_new(stats, "ready", json_true());
    json_object_set_new(stats, "exports", export_stats(&server->exports));
    json_object_set_new(stats, "addresses", rfs_listener_stats(server->listener));
    rfs_json_set_count(stats, "sessions", server->sessions.count);
    rfs_json_set_count(stats, "links", server->link_count);
    rfs_json_set_count(stats, "leases", server->lease_manager.granted_count);
    rfs_json_set_count(stats, "open_files", server->versions.open.count);
    rfs_json_set_count(stats, "fills", server->lease_manager.arena.fills);
    json_object_set_new(stats, "bytes",
                        json_pack("{s:o}", "disk", rfs_count_json(server->versions.disk_bytes)));
    json_object_set_new(stats, "digests", digest_stats(server));
    json_object_set_new(stats, "arena", arena_stats(&server->lease_manager.arena));
    json_object_set_new(stats, "io", rfs_ring_stats(server->exports.each[0]->ring));
    json_object_set_new(stats, "settings", rfs_server_settings_json(&server->settings));
    json_object_set_new(stats, "reloads", rfs_server_reload_stats(server));
    json_object_set_new(stats, "metrics", rfs_exporter_stats(server->exporter));
    rfs_usage_add_stats(server, stats);
    rfs_error_add_stats(stats);
    return stats;
}

static void run_stats(void *context, struct rfs_control_call *call, json_t *request)
{
    (void)request;
    rfs_control_reply(call, rfs_server_stats(context));
}

static void run_activity(void *context, struct rfs_control_call *call, json_t *request)
{
    (void)request;
    rfs_control_reply(call, rfs_usage_activity(context));
}

const struct rfs_control_command rfs_server_commands[] = {
    { "stats", run_stats },
    { "activity", run_activity },
    { "prepare", rfs_server_prepare },
    { "reload", rfs_server_reload },
    { 0 },
};
