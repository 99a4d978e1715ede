#include "tests/simulation/pool/world.h"

#include <check.h>
#include <inttypes.h>
#include <stdlib.h>

void world_fail(const struct world *world, const char *file, int line, const char *what)
{
    ck_abort_msg("%s:%d: not so at %" PRIu64 " us: %s; replay with RDMAFS_SIMULATION_SEED=%" PRIu64,
                 file, line, world->now_us, what, world->seed);
    abort();
}

uint64_t world_below(struct world *world, uint64_t limit)
{
    return rfs_random(&world->random) % limit;
}

bool world_one_in(struct world *world, uint64_t odds)
{
    return world_below(world, odds) == 0;
}

uint64_t world_duration_us(struct world *world, uint64_t max_us)
{
    uint64_t scale = max_us >> world_below(world, (unsigned)(64 - __builtin_clzll(max_us)));

    return scale - world_below(world, scale) / 2;
}

bool world_has_path(const struct world *world)
{
    for (size_t i = 0; i < world->link_count; i++) {
        if (world->links[i].connection.state == UP)
            return !world->suspended && !world->stopping;
    }
    /* Whether a link that is yet to be made can be counted on is for the pool to say. */
    return world->pool.on_demand && rfs_pool_has_path(&world->pool);
}

void world_wake_pool(struct world *world)
{
    world->pool_due_us = world->now_us;
}
