/* The schedules in which readers use two files in the root, while those change and servers fail. */
#include "fs/client/core/context.h"
#include "fs/client/replica/replica.h"
#include "tests/simulation/client/world.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

enum { ROUNDS = 2, DISTURBANCES = 12 };

/* Long enough for prefetch to end and for the last message to arrive, but not for a long lease to
 * expire. */
#define SETTLING_US RFS_SECOND

static void edit(struct copy *copy)
{
    do
        copy->editions[world_below(rfs_extent_count(copy->size))]++;
    while (world_one_in(2));
}

static void create_servers(void)
{
    world.server_count = 1 + world_below(MAX_SERVERS);
    for (size_t i = 0; i < world.server_count; i++)
        server_init(&world.servers[i]);
    for (enum name name = 0; name < (enum name)FILES; name++) {
        struct copy file = { .name = name, .mode = S_IFREG | 0444 };

        file.size =
            (1 + world_below(MAX_EXTENTS)) * RFS_EXTENT_SIZE - world_below(RFS_EXTENT_SIZE / 8) * 8;
        for (size_t i = 0; i < world.server_count; i++) {
            struct copy *copy = store_put(&world.servers[i], world.servers[i].root, &file);

            copy->digest_known = world_one_in(2);
            memset(copy->editions, 1, sizeof(copy->editions));
            if (world_one_in(4))
                edit(copy);
        }
    }
}

static void change_file(struct server *server)
{
    struct copy *old = server->root->entries[world_below(FILES)];
    struct copy next = *old;
    enum { REPLACE, OVERWRITE, TOUCH, OVERWRITE_SILENTLY, CHANGES } change = world_below(CHANGES);

    /* Two silent overwrites could be read as a mixture that no client can notice. */
    if (change == OVERWRITE_SILENTLY) {
        if (!world.silently_overwritten[old->name])
            old->silent_extents = 1U << world_below(rfs_extent_count(old->size));
        world.silently_overwritten[old->name] = true;
        return;
    }
    if (change != TOUCH) {
        next.modified++;
        next.silent_extents = 0;
        if (!world_one_in(4))
            edit(&next);
    }
    next.digest_known = world_one_in(2);
    store_change(server->root, &next, change == REPLACE ? 0 : change == TOUCH ? EREMCHG : ESTALE);
}

static void disturb(void)
{
    struct server *server = &world.servers[world_below(world.server_count)];
    uint64_t choice = world_below(10);

    if (choice == 0) {
        change_file(server);
    } else if (choice == 1) {
        peer_send(server, RFS_NOTICE_RECALL, 0, NULL);
        world.counts[LEASES_RECALLED]++;
    } else if (choice < 6 || server->spared) {
        schedule_heal(server);
    } else {
        schedule_harm(server);
    }
}

/* The servers are healed only after the readers have stopped, so every wait must end by itself. */
static void run_round(void)
{
    world.draining = false;
    for (size_t i = 0; i < world.server_count; i++)
        world.servers[i].spared = world_one_in(3);
    for (size_t i = 0; i < world.reader_count; i++)
        reader_start(&world.readers[i]);
    for (int i = 0; i < DISTURBANCES; i++) {
        schedule_pause();
        disturb();
    }
    world.draining = true;
    while (!readers_are_idle())
        rfs_loop_turn(NULL);
}

static void settle(void)
{
    world_run_for(1);
    for (size_t i = 0; i < world.server_count; i++)
        schedule_heal(&world.servers[i]);
    world_run_for(SETTLING_US);
    oracle_require_nothing_held();
    oracle_require_no_nodes();
}

void files_run(void)
{
    create_servers();
    schedule_create_client(TIMEOUT_US);
    world.reader_count = 1 + world_below(MAX_READERS);
    for (int i = 0; i < ROUNDS; i++) {
        settle();
        run_round();
    }
    /* Otherwise the client is destroyed in the midst of its faults. */
    if (!world_one_in(4))
        settle();
    world.counts[LEASE_EXPIRED] += world.client->counters.lease_expiries;
    world.counts[PREFETCH_USED] += world.client->buffers->used_bytes > 0;
    for (size_t i = 0; i < world.server_count; i++)
        world.counts[REPLICA_DIFFERED] += world.client->replicas->each[i]->differing_files;
}
