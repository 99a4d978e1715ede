/* What both kinds of schedule do: make a client, and harm and heal its servers. */
#include "common/units.h"
#include "fs/client/core/context.h"
#include "tests/simulation/client/world.h"

void schedule_create_client(uint64_t timeout_us)
{
    static const struct rfs_secret key;
    struct rfs_client_settings *settings = &world.settings;
    struct rfs_error error;

    rfs_options_preset(rfs_client_options, settings);
    for (size_t i = 0; i < world.server_count; i++)
        settings->servers[i] = (struct rfs_server_name){ "127.0.0.1", (uint16_t)(i + 1) };
    settings->server_count = world.server_count;
    settings->key = &key;
    settings->timeout_us = timeout_us;
    settings->attr_timeout_us = world_duration_us(5 * RFS_SECOND);
    settings->memory = (2 + world_below(world_one_in(2) ? 2 : MAX_SLOTS - 1)) * RFS_EXTENT_SIZE;
    settings->prefetch = world_one_in(4) ? RFS_PREFETCH_OFF : RFS_PREFETCH_SEQUENTIAL;
    if (world_one_in(8))
        settings->max_rate = 100 * RFS_MIB;
    REQUIRE(rfs_client_create(NULL, settings, &world.client, &error) == 0);
    world.client->replicas->host_key = world.seed;
    for (size_t i = 0; i < world.server_count; i++)
        world.servers[i].peer->session.connecting_until_us = world.now_us + 2 * RFS_SECOND;
    TRACE("attr_timeout is %s", rfs_time_text(settings->attr_timeout_us).text);
    oracle_start();
}

void schedule_heal(struct server *server)
{
    if (server->left)
        return;
    if (server->troubled_us == RFS_NEVER) {
        TRACE("server %d works", store_number_of(server));
        server->troubled_us = world.now_us;
    }
    server->corrupts = false;
    server->suspect = false;
    server_set_disk(server, DISK_WORKS);
    peer_connect(server, server->peer->session.up_since_us && world_one_in(2));
    peer_set_path(server, true);
}

void schedule_kill(struct server *server)
{
    server->troubled_us = RFS_NEVER;
    TRACE("server %d dies", store_number_of(server));
    peer_disconnect(server);
}

void schedule_harm(struct server *server)
{
    if (server->left)
        return;
    server->troubled_us = RFS_NEVER;
    switch (world_below(9)) {
    case 0:
        server->corrupts = true;
        break;
    case 1:
        server->suspect = true;
        break;
    case 2:
        peer_set_path(server, false);
        break;
    case 3:
    case 4:
        schedule_kill(server);
        break;
    case 5: /* storage that several servers share */
        for (size_t i = 0; i < world.server_count; i++) {
            if (world.servers[i].spared || world.servers[i].left)
                continue;
            world.servers[i].troubled_us = RFS_NEVER;
            server_set_disk(&world.servers[i], DISK_FAILS);
        }
        break;
    default:
        server_set_disk(server, (enum disk)(DISK_SLOW + world_below(DISK_FAILS - DISK_SLOW + 1)));
    }
    TRACE("server %d is harmed: disk %d, path %d, corrupts %d", store_number_of(server),
          server->disk, server->peer->has_path, server->corrupts);
}

void schedule_pause(void)
{
    world_run_for(world_one_in(2) ? world_below(RFS_SECOND) : world_duration_us(2 * TIMEOUT_US));
}
