/* A loop's timers, in the order in which they are due; equal ones in the order of their adding.
 *
 * This is a radix heap, so the time that a call takes does not grow with the number of timers.
 * Its buckets are lists, and rfs_timer_stop takes a timer out without knowing the queue.
 */
#ifndef RFS_COMMON_EVENT_TIMER_QUEUE_H
#define RFS_COMMON_EVENT_TIMER_QUEUE_H

#include "common/event/loop.h"

struct rfs_timer_queue {
    uint64_t base_us;    /* never in the future */
    struct rfs_list due; /* by `base_us`, earliest first */
    /* Each later timer is in the bucket of the highest bit in which it differs from `base_us`. */
    struct rfs_timer_bucket {
        struct rfs_list timers;
        uint64_t earliest_us; /* of those that were added since it was empty */
    } buckets[64];
    uint64_t used_buckets; /* a bit for each that may have a timer */
};

void rfs_timer_queue_init(struct rfs_timer_queue *queue);
/* The timer is stopped, and has its `due_us` set. */
void rfs_timer_queue_add(struct rfs_timer_queue *queue, struct rfs_timer *timer);
/* No timer is due before this time, which may be that of one that has been stopped. RFS_NEVER if
 * the queue is empty. */
uint64_t rfs_timer_queue_earliest_us(struct rfs_timer_queue *queue);
/* Takes out the first timer if it is due by `now_us`, or else returns NULL. */
struct rfs_timer *rfs_timer_queue_pop(struct rfs_timer_queue *queue, uint64_t now_us);

#endif
