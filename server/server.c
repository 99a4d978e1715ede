#include "server/server.h"

#include "common/log.h"
#include "common/process.h"
#include "server/session/connection.h"
#include "server/session/opens.h"

#include <assert.h>

static void digested(struct rfs_local_file *file)
{
    rfs_digester_note(file->files->digester, file);
    rfs_opens_announce_digest(&file->version);
}

static void loaded(struct rfs_local_file *file)
{
    rfs_digester_review_file(file->files->digester, file);
    rfs_opens_announce_digest(&file->version);
}

static void invalidated(struct rfs_version *version)
{
    struct rfs_server *server = container_of(version->versions, struct rfs_server, versions);

    rfs_arena_forget(&server->lease_manager.arena, version);
}

static void chain_changed(struct rfs_relays *relays, struct rfs_export *export)
{
    struct rfs_server *server = container_of(relays, struct rfs_server, relays);

    RFS_LIST_EACH (&server->sessions.all, session, struct rfs_client_session, in_sessions) {
        if (session->root.export == export)
            rfs_client_session_send_chain(session);
    }
}

/* A relay has no digests of its own to keep. */
static bool needs_state_dir(const struct rfs_server_settings *settings)
{
    return settings->export_count || settings->state_dir;
}

static int use_state_dir(struct rfs_state_setup *setup, struct rfs_error *error)
{
    struct rfs_server *server = container_of(setup, struct rfs_server, state_setup);

    return rfs_local_files_use_state_dir(&server->files, server->config.state_dir, error);
}

static int start_backend(struct rfs_server *server, struct rfs_error *error)
{
    struct rfs_server_config *config = &server->config;

    server->versions.digest_settled = rfs_opens_announce_digest;
    server->versions.invalidated = invalidated;
    server->files = (struct rfs_local_files){ .versions = &server->versions,
                                              .disks = &server->disks,
                                              .loaded = loaded,
                                              .digested = digested };
    server->state_setup = (struct rfs_state_setup){ .config = config,
                                                    .workqueue = server->setup_workqueue,
                                                    .use = use_state_dir };
    if (rfs_disks_init(&server->disks, server->loop, error) ||
        rfs_exports_start(&config->exports, NULL, &server->files, error) ||
        (needs_state_dir(&config->settings) &&
         rfs_state_setup_run(&server->state_setup, server->loop, error)))
        return -error->code;
    server->files.digester = rfs_digester_create(server->loop, config->settings.digest_rate);
    return server->files.digester ? 0 : rfs_fail_memory(error);
}

static void offer_changed(struct rfs_gate *gate)
{
    struct rfs_server *server = container_of(gate, struct rfs_server, sessions.gate);

    rfs_disks_set_speed(&server->disks, rfs_listener_speed_mbps(server->context.listener));
    rfs_connections_send_offers(gate);
}

static int start_network(struct rfs_server *server, struct rfs_error *error)
{
    const struct rfs_server_settings *settings = &server->config.settings;
    struct rfs_listener_settings listen = server->config.listen;
    /* Each relay's client registers the arena again, and buffers that are no larger. */
    size_t registrations = rfs_listener_device_count(&listen) * (1 + 2 * settings->relays.count);
    uint64_t arena_size = rfs_memory_fit_lock_limit(settings->memory, registrations);

    if (rfs_memory_create(&server->memory, arena_size, error))
        return -error->code;
    rfs_lease_manager_init(&server->lease_manager, server->loop, &server->memory,
                           settings->lease_time_us);
    rfs_sessions_init(&server->sessions, &server->context, &server->memory);
    listen.gate = &server->sessions.gate;
    listen.control_connection = rfs_connection_accept;
    listen.offer_changed = offer_changed;
    if (rfs_listener_create(&listen, &server->context.listener, error))
        return -error->code;
    server->lease_manager.listener = server->context.listener;
    offer_changed(listen.gate);
    return 0;
}

int rfs_server_start(struct rfs_server *server, struct rfs_error *error)
{
    struct rfs_server_config *config = &server->config;

    assert(rfs_loop_is_current(server->loop) && server->setup_workqueue);
    if (start_backend(server, error))
        return -error->code;
    server->context = (struct rfs_session_context){
        .loop = server->loop,
        .config = config,
        .versions = &server->versions,
        .lease_manager = &server->lease_manager,
        .identity = rfs_server_identify(&config->listen.addresses[0]),
        /* The other half of the descriptors is for connections. */
        .max_open_files = rfs_process_descriptors() / 2,
    };
    server->admin = (struct rfs_admin){
        .config = config,
        .context = &server->context,
        .sessions = &server->sessions,
        .files = &server->files,
        .relays = &server->relays,
    };
    server->relays = (struct rfs_relays){ .loop = server->loop,
                                          .versions = &server->versions,
                                          .arena = &server->memory,
                                          .keyring = &config->keyring,
                                          .chain_changed = chain_changed };
    rfs_relays_init(&server->relays);
    if (rfs_admin_start(&server->admin, server->setup_workqueue, error) ||
        start_network(server, error) || rfs_relays_start(&server->relays, &config->exports, error))
        return -error->code;
    for (size_t i = 0; i < config->exports.count; i++)
        rfs_log("exporting %s as %s:/%s", rfs_export_source(config->exports.each[i]),
                rfs_address_text(&config->listen.addresses[0]).text, config->exports.each[i]->name);
    return 0;
}
