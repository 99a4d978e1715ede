/* Random choices, and a loop whose clock jumps to the next timer. */
#include "tests/simulation/client/world.h"

#include <check.h>
#include <inttypes.h>
#include <stdlib.h>

/* More timers than this at one moment means that the client is spinning. */
enum { MAX_TIMERS_AT_ONCE = 100000 };

struct world world;

void world_fail(const char *file, int line, const char *what)
{
    ck_abort_msg("%s:%d: not so at %" PRIu64 " us: %s; replay with RDMAFS_SIMULATION_SEED=%" PRIu64,
                 file, line, world.now_us, what, world.seed);
    abort();
}

uint64_t world_below(uint64_t limit)
{
    return rfs_random(&world.random) % limit;
}

bool world_one_in(uint64_t odds)
{
    return world_below(odds) == 0;
}

uint64_t world_duration_us(uint64_t max_us)
{
    uint64_t scale = max_us >> world_below((unsigned)(64 - __builtin_clzll(max_us)));

    return scale - world_below(scale) / 2;
}

void *world_allocate(size_t size)
{
    void *memory = calloc(1, size);

    REQUIRE(memory);
    return memory;
}

void world_start_timer(struct rfs_timer *timer, void (*fire)(struct rfs_timer *timer),
                       uint64_t delay_us)
{
    timer->fire = fire;
    rfs_timer_start(NULL, timer, world.now_us + delay_us);
}

void world_run_for(uint64_t duration_us)
{
    uint64_t end_us = world.now_us + duration_us;
    const struct rfs_timer *next;

    while ((next = RFS_LIST_FIRST(&world.timers, struct rfs_timer, in_loop)) &&
           next->due_us <= end_us)
        rfs_loop_turn(NULL);
    world.now_us = end_us;
}

uint64_t rfs_now_us(void)
{
    return world.now_us;
}

void rfs_loop_turn(struct rfs_loop *loop)
{
    static unsigned timers_at_once;
    struct rfs_timer *timer = RFS_LIST_POP(&world.timers, struct rfs_timer, in_loop);

    (void)loop;
    REQUIRE(timer);
    timers_at_once = timer->due_us > world.now_us ? 0 : timers_at_once + 1;
    REQUIRE(timers_at_once < MAX_TIMERS_AT_ONCE);
    world.now_us = rfs_max(world.now_us, timer->due_us);
    timer->fire(timer);
}

bool rfs_loop_is_current(const struct rfs_loop *loop)
{
    return loop == NULL; /* the client is given no other */
}

/* A real loop reads all the messages that have arrived before it runs what is due soon. So such a
 * timer goes after those that are due at this moment, and not before them. */
void rfs_timer_start(struct rfs_loop *loop, struct rfs_timer *timer, uint64_t due_us)
{
    struct rfs_list *place = &world.timers;

    (void)loop;
    rfs_timer_stop(timer);
    if (due_us == RFS_NEVER)
        return;
    timer->due_us = due_us;
    while (place->next != &world.timers &&
           container_of(place->next, struct rfs_timer, in_loop)->due_us <=
               rfs_max(due_us, world.now_us))
        place = place->next;
    rfs_list_prepend(place, &timer->in_loop);
}
