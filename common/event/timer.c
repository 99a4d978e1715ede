/* The timer functions of loop.h that know nothing of the loop, so that a simulated one can share
 * them. */
#include "common/event/loop.h"

void rfs_timer_advance(struct rfs_loop *loop, struct rfs_timer *timer, uint64_t due_us)
{
    if (!rfs_list_linked(&timer->in_loop) || due_us < timer->due_us)
        rfs_timer_start(loop, timer, due_us);
}

void rfs_timer_soon(struct rfs_loop *loop, struct rfs_timer *timer)
{
    rfs_timer_advance(loop, timer, 0);
}

void rfs_timer_stop(struct rfs_timer *timer)
{
    rfs_list_remove(&timer->in_loop);
}
