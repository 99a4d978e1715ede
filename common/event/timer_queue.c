#include "common/event/timer_queue.h"

#include <assert.h>

void rfs_timer_queue_init(struct rfs_timer_queue *queue)
{
    *queue = (struct rfs_timer_queue){ 0 };
    rfs_list_init(&queue->due);
    for (size_t i = 0; i < RFS_COUNT_OF(queue->buckets); i++)
        rfs_list_init(&queue->buckets[i].timers);
}

/* Only a timer that is set to a time in the past has others to pass here. */
static void add_due(struct rfs_timer_queue *queue, struct rfs_timer *timer)
{
    struct rfs_list *place = queue->due.previous;

    while (place != &queue->due &&
           container_of(place, struct rfs_timer, in_loop)->due_us > timer->due_us)
        place = place->previous;
    rfs_list_prepend(place, &timer->in_loop);
}

void rfs_timer_queue_add(struct rfs_timer_queue *queue, struct rfs_timer *timer)
{
    struct rfs_timer_bucket *bucket;
    int bit;

    assert(!rfs_list_linked(&timer->in_loop));
    if (timer->due_us <= queue->base_us) {
        add_due(queue, timer);
        return;
    }
    bit = 63 - __builtin_clzll(timer->due_us ^ queue->base_us);
    bucket = &queue->buckets[bit];
    if (rfs_list_empty(&bucket->timers) || timer->due_us < bucket->earliest_us)
        bucket->earliest_us = timer->due_us;
    rfs_list_append(&bucket->timers, &timer->in_loop);
    queue->used_buckets |= (uint64_t)1 << bit;
}

static struct rfs_timer_bucket *first_bucket(struct rfs_timer_queue *queue)
{
    for (; queue->used_buckets; queue->used_buckets &= queue->used_buckets - 1) {
        struct rfs_timer_bucket *bucket = &queue->buckets[__builtin_ctzll(queue->used_buckets)];

        if (!rfs_list_empty(&bucket->timers))
            return bucket;
    }
    return NULL;
}

uint64_t rfs_timer_queue_earliest_us(struct rfs_timer_queue *queue)
{
    const struct rfs_timer *due = RFS_LIST_FIRST(&queue->due, struct rfs_timer, in_loop);
    const struct rfs_timer_bucket *bucket = first_bucket(queue);

    if (due)
        return due->due_us;
    return bucket ? bucket->earliest_us : RFS_NEVER;
}

/* Each timer of the first bucket becomes due or moves to a lower one. The others stay right. */
static void advance_to(struct rfs_timer_queue *queue, struct rfs_timer_bucket *first)
{
    struct rfs_timer *timer;
    struct rfs_list timers;

    queue->base_us = first->earliest_us;
    rfs_list_take_all(&timers, &first->timers);
    while ((timer = RFS_LIST_POP(&timers, struct rfs_timer, in_loop)))
        rfs_timer_queue_add(queue, timer);
}

struct rfs_timer *rfs_timer_queue_pop(struct rfs_timer_queue *queue, uint64_t now_us)
{
    assert(now_us < RFS_NEVER);
    while (rfs_list_empty(&queue->due) && rfs_timer_queue_earliest_us(queue) <= now_us)
        advance_to(queue, first_bucket(queue));
    return RFS_LIST_POP(&queue->due, struct rfs_timer, in_loop);
}
