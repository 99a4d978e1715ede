/* An event loop: descriptors, timers, and tasks that other threads post.
 *
 * Threads:  a loop belongs to the thread that created or last adopted it. Other threads may call
 *           only rfs_loop_post, its two halves and rfs_loop_is_current.
 * Lifetime: watches, timers and tasks are embedded in their owners and start zeroed. Stop them
 *           before freeing the owner; a callback may free its own.
 * Order:    each turn runs ready descriptors, then tasks, then timers, so that a deadline never
 *           fires while its answer is waiting to be read.
 */
#ifndef RFS_COMMON_EVENT_LOOP_H
#define RFS_COMMON_EVENT_LOOP_H

#include "common/clock.h"
#include "common/list.h"

#include <sys/epoll.h>

struct rfs_loop;

struct rfs_watch {
    int fd;
    void (*ready)(struct rfs_watch *watch, uint32_t events);
    uint32_t events;
    bool active;
};

struct rfs_timer {
    void (*fire)(struct rfs_timer *timer);
    struct rfs_list in_loop;
    uint64_t due_us;
};

struct rfs_task {
    void (*run)(struct rfs_task *task);
    struct rfs_task *next;
};

int rfs_loop_create(struct rfs_loop **out);
/* Every thread that may post must have ended. */
void rfs_loop_destroy(struct rfs_loop *loop);

/* Moves the loop to the calling thread. The thread that had it must have stopped using it. */
void rfs_loop_adopt(struct rfs_loop *loop);
/* Whether the loop belongs to the calling thread. This is for assertions. */
bool rfs_loop_is_current(const struct rfs_loop *loop);

/* Waits for something to do, and does it. */
void rfs_loop_turn(struct rfs_loop *loop);

/* For the next `duration_us` the loop polls instead of sleeping: waking up costs more than a short
 * wait for something that is about to happen. It yields to other threads meanwhile. */
void rfs_loop_stay_awake(struct rfs_loop *loop, uint64_t duration_us);

/* Starts watching, or changes the EPOLL* events. Level-triggered. */
int rfs_watch_start(struct rfs_loop *loop, struct rfs_watch *watch, uint32_t events);
/* No callback follows. Leaves the descriptor open. */
void rfs_watch_stop(struct rfs_loop *loop, struct rfs_watch *watch);

/* Sets or moves the timer. RFS_NEVER stops it. */
void rfs_timer_start(struct rfs_loop *loop, struct rfs_timer *timer, uint64_t due_us);
/* The same, unless it is already set to fire no later. */
void rfs_timer_advance(struct rfs_loop *loop, struct rfs_timer *timer, uint64_t due_us);
/* Fires it before the loop next waits: the way to batch work, or to leave the current stack. */
void rfs_timer_soon(struct rfs_loop *loop, struct rfs_timer *timer);
void rfs_timer_stop(struct rfs_timer *timer);

/* Runs the task on the loop's thread. Tasks from one thread run in order. Never blocks. */
void rfs_loop_post(struct rfs_loop *loop, struct rfs_task *task);
/* The two halves of a post, so that many tasks can share one wake-up. A task that is only enqueued
 * runs in the loop's next turn, whatever causes that. */
void rfs_loop_enqueue(struct rfs_loop *loop, struct rfs_task *task);
void rfs_loop_wake(struct rfs_loop *loop);

#endif
