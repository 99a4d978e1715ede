/* The schedules in which three servers have the same tree and two at a time are in trouble. No
 * request, and no open by its whole path, may then wait for long. */
#include "fs/client/core/context.h"
#include "fs/client/replica/replica.h"
#include "tests/simulation/client/world.h"

enum { ROUNDS = 6 };

#define LONGEST_STALL_US (3 * RFS_SECOND)
/* After this long, the transport gives up the connection to a server that is frozen. */
#define FROZEN_US RFS_SECOND
#define RECONNECT_US (300 * RFS_MILLISECOND)

static void harm(struct server *server)
{
    static const enum disk disks[] = { DISK_SLOW, DISK_CRAWLS, DISK_HANGS_FOR_DATA, DISK_HANGS };

    server->troubled_us = RFS_NEVER;
    switch (world_below(8)) {
    case 0:
        schedule_kill(server);
        break;
    case 1:
        TRACE("server %d is frozen", store_number_of(server));
        server->suspect = true;
        server_set_disk(server, DISK_HANGS);
        world_run_for(FROZEN_US);
        schedule_kill(server);
        break;
    case 2:
        TRACE("server %d loses its path", store_number_of(server));
        peer_set_path(server, false);
        break;
    default:
        server_set_disk(server, disks[world_below(RFS_COUNT_OF(disks))]);
        TRACE("server %d has disk %d", store_number_of(server), server->disk);
    }
}

static unsigned count_slow_disks(void)
{
    unsigned count = 0;

    for (size_t i = 0; i < world.server_count; i++)
        count += world.client->replicas->each[i]->disk.slow_probes > 0;
    return count;
}

/* As when a rail fails, and the control connection moves to another. */
static void reconnect(struct server *server)
{
    TRACE("server %d reconnects", store_number_of(server));
    server->peer->session.connecting_until_us = world.now_us + RECONNECT_US;
    peer_disconnect(server);
    world_run_for(world_below(RECONNECT_US));
    peer_connect(server, true);
    server->peer->session.connecting_until_us = 0;
}

static void run_round(void)
{
    size_t first = world_below(MAX_SERVERS);
    size_t second = (first + 1 + world_below(MAX_SERVERS - 1)) % MAX_SERVERS;
    size_t third = 0;

    while (third == first || third == second)
        third++;
    harm(&world.servers[first]);
    world_run_for(world_duration_us(2 * RFS_SECOND));
    harm(&world.servers[second]);
    if (world_one_in(2)) {
        world_run_for(world_duration_us(4 * RFS_SECOND));
        reconnect(&world.servers[third]);
    }
    world_run_for(world_below(10 * RFS_SECOND));
    world.counts[TWO_DISKS_SLOW] += count_slow_disks() == 2;
    schedule_heal(&world.servers[first]);
    schedule_heal(&world.servers[second]);
    world_run_for(RFS_SECOND);
    REQUIRE(count_slow_disks() == 0);
    if (world_one_in(3))
        kernel_forget(2);
}

static void run_with_a_busy_first_server(void)
{
    uint64_t failovers = world.counts[FAILOVER];

    server_set_disk(world.servers, DISK_BUSY);
    world_run_for(10 * RFS_SECOND);
    REQUIRE(world.client->replicas->each[0]->disk.slowdowns == 0);
    REQUIRE(world.counts[FAILOVER] == failovers);
    world.counts[BUSY_SERVER_KEPT_ITS_PLACE]++;
    server_set_disk(world.servers, DISK_WORKS);
}

void stalls_run(void)
{
    world.alike = true;
    world.server_count = MAX_SERVERS;
    for (size_t i = 0; i < world.server_count; i++)
        world.servers[i].spared = true; /* so that each gets the whole tree */
    tree_create();
    schedule_create_client(LONG_TIMEOUT_US);
    for (size_t i = 0; i < world.server_count; i++)
        schedule_heal(&world.servers[i]);
    loaders_start();
    if (world_one_in(4))
        run_with_a_busy_first_server();
    world.longest_stall_us = LONGEST_STALL_US;
    for (int i = 0; i < ROUNDS; i++)
        run_round();
    world.draining = true;
    while (!loaders_are_idle())
        rfs_loop_turn(NULL);
    kernel_forget(1);
}
