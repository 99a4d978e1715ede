/* Runs the client engine through random schedules of reads, faults and changes to files.
 *
 * RDMAFS_SIMULATION_SEED replays one schedule and shows the client's log. RDMAFS_SIMULATION_SEEDS
 * says how many schedules to run.
 */
#include "common/log.h"
#include "common/units.h"
#include "fs/client/core/context.h"
#include "fs/client/replica/replica.h"
#include "tests/simulation/client/world.h"
#include "tests/unit/suites.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SEEDS = 2000, ROUNDS = 2, DISTURBANCES = 12 };

/* A full run reaches each event at least this often. */
enum { MIN_COUNT = 20 };

/* Long enough for prefetch to end and for the last message to arrive, but not for a long lease to
 * expire. */
#define SETTLING_US RFS_SECOND

static void edit(struct copy *copy)
{
    do
        copy->editions[world_below(rfs_extent_count(world.sizes[copy->file]))]++;
    while (world_one_in(2));
}

static void create_servers(void)
{
    world.server_count = 1 + world_below(MAX_SERVERS);
    for (size_t i = 0; i < world.server_count; i++)
        server_init(&world.servers[i]);
    for (unsigned file = 0; file < FILES; file++) {
        world.sizes[file] =
            (1 + world_below(MAX_EXTENTS)) * RFS_EXTENT_SIZE - world_below(RFS_EXTENT_SIZE / 8) * 8;
        for (size_t i = 0; i < world.server_count; i++) {
            struct copy *copy = server_publish(
                &world.servers[i], &(struct copy){ .file = file, .digest_known = world_one_in(2) });

            memset(copy->editions, 1, sizeof(copy->editions));
            if (world_one_in(4))
                edit(copy);
        }
    }
}

static void create_client(void)
{
    static const struct rfs_secret key;
    struct rfs_client_settings *settings = &world.settings;
    struct rfs_error error;

    rfs_options_preset(rfs_client_options, settings);
    for (size_t i = 0; i < world.server_count; i++)
        settings->servers[i] = (struct rfs_server_name){ "127.0.0.1", (uint16_t)(i + 1) };
    settings->server_count = world.server_count;
    settings->key = &key;
    settings->timeout_us = TIMEOUT_US;
    settings->attr_timeout_us = world_duration_us(5 * RFS_SECOND);
    settings->memory = (2 + world_below(world_one_in(2) ? 2 : MAX_SLOTS - 1)) * RFS_EXTENT_SIZE;
    settings->prefetch = world_one_in(4) ? RFS_PREFETCH_OFF : RFS_PREFETCH_SEQUENTIAL;
    if (world_one_in(8))
        settings->max_rate = 100 * RFS_MIB;
    REQUIRE(rfs_client_create(NULL, settings, &world.client, &error) == 0);
    oracle_start();
}

static void change_file(struct server *server)
{
    struct copy *old = server->named[world_below(FILES)];
    struct copy next = *old;
    enum { REPLACE, OVERWRITE, TOUCH, OVERWRITE_SILENTLY, CHANGES } change = world_below(CHANGES);

    /* Two silent overwrites could be read as a mixture that no client can notice. */
    if (change == OVERWRITE_SILENTLY) {
        if (!world.silently_overwritten[old->file])
            old->silent_extents = 1U << world_below(rfs_extent_count(world.sizes[old->file]));
        world.silently_overwritten[old->file] = true;
        return;
    }
    if (change != TOUCH) {
        next.modified++;
        next.silent_extents = 0;
        if (!world_one_in(4))
            edit(&next);
    }
    next.digest_known = world_one_in(2);
    server_publish(server, &next);
    old->changed = true;
    if (change != REPLACE)
        old->refusal = change == TOUCH ? EREMCHG : ESTALE;
}

static void heal(struct server *server)
{
    server->corrupts = false;
    server->suspect = false;
    server_set_disk(server, DISK_WORKS);
    peer_connect(server, server->peer->session.up_since_us && world_one_in(2));
    peer_set_path(server, true);
}

static void harm(struct server *server)
{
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
        peer_disconnect(server);
        break;
    case 5: /* storage that several servers share */
        for (size_t i = 0; i < world.server_count; i++) {
            if (!world.servers[i].spared)
                server_set_disk(&world.servers[i], DISK_FAILS);
        }
        break;
    default:
        server_set_disk(server, (enum disk)(DISK_SLOW + world_below(3)));
    }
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
        heal(server);
    } else {
        harm(server);
    }
}

static bool readers_are_idle(void)
{
    for (size_t i = 0; i < world.reader_count; i++) {
        if (world.readers[i].state != IDLE || rfs_list_linked(&world.readers[i].timer.in_loop))
            return false;
    }
    return true;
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
        world_run_for(world_one_in(2) ? world_below(RFS_SECOND)
                                      : world_duration_us(2 * TIMEOUT_US));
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
        heal(&world.servers[i]);
    world_run_for(SETTLING_US);
    oracle_require_nothing_held();
}

static void simulate(uint64_t seed, const struct rfs_memory *memory, uint64_t *counts)
{
    /* After a crash or a hang Check shows the last mark, and so the seed. */
    _mark_point("RDMAFS_SIMULATION_SEED", (int)seed);
    memset(&world, 0, sizeof(world));
    world.seed = seed;
    world.random = rfs_mix(seed);
    world.now_us = 1000 * RFS_SECOND;
    world.memory = memory;
    world.counts = counts;
    rfs_list_init(&world.timers);
    create_servers();
    create_client();
    world.reader_count = 1 + world_below(MAX_READERS);
    for (int i = 0; i < ROUNDS; i++) {
        settle();
        run_round();
    }
    /* Otherwise the client is destroyed in the midst of its faults. */
    if (!world_one_in(4))
        settle();
    counts[LEASE_EXPIRED] += world.client->counters.lease_expiries;
    counts[PREFETCH_USED] += world.client->buffers->used_bytes > 0;
    for (size_t i = 0; i < world.server_count; i++)
        counts[REPLICA_DIFFERED] += world.client->replicas->each[i]->differing_files;
    rfs_client_destroy(world.client);
    REQUIRE(rfs_list_empty(&world.timers));
}

static bool read_setting(const char *name, uint64_t *value)
{
    const char *text = getenv(name);

    if (text)
        ck_assert_msg(rfs_parse_count(text, 10, value) == 0, "%s is not a number: %s", name, text);
    return text != NULL;
}

static void print_line(void *context, const char *line)
{
    (void)context;
    (void)fprintf(stderr, "%" PRIu64 " us: %s\n", world.now_us, line);
}

#define AS_TEXT(name) #name,

START_TEST(random_schedules)
{
    static const char *const names[] = { EVENTS(AS_TEXT) };
    uint64_t counts[EVENT_COUNT] = { 0 };
    struct rfs_memory memory;
    struct rfs_error error;
    uint64_t first = 1;
    uint64_t count = read_setting("RDMAFS_SIMULATION_SEED", &first) ? 1 : SEEDS;

    read_setting("RDMAFS_SIMULATION_SEEDS", &count);
    rfs_log_redirect(count == 1 ? print_line : NULL, NULL);
    ck_assert_int_eq(
        rfs_memory_create(&memory, (MAX_SLOTS + MAX_READERS) * RFS_EXTENT_SIZE, &error), 0);
    for (uint64_t i = 0; i < count; i++)
        simulate(first + i, &memory, counts);
    rfs_memory_destroy(&memory);
    for (size_t i = 0; i < EVENT_COUNT && count >= SEEDS; i++)
        ck_assert_msg(counts[i] >= MIN_COUNT, "%s happened only %" PRIu64 " times", names[i],
                      counts[i]);
}

RFS_TESTS(client)
{
    tcase_add_test(tests, random_schedules);
}
