#include "common/event/loop.h"

#include "common/event/timer_queue.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { EVENTS_PER_TURN = 64, TIMERS_PER_TURN = 256 };

struct rfs_loop {
    pthread_t thread;
    int epoll_fd;
    struct rfs_watch wakeup;
    struct rfs_watch alarm;
    uint64_t alarm_us;
    uint64_t awake_until_us;
    struct rfs_timer_queue timers;
    struct rfs_list soon; /* apart, so that no chain of these can hold the others up */
    struct epoll_event events[EVENTS_PER_TURN];
    int event_count;
    _Atomic(struct rfs_task *) posted; /* newest first */
    atomic_bool waiting;
};

/* The eventfd and the timerfd are edge-triggered and never read: a new write or expiry is a new
 * edge. */
static void wakeup_ready(struct rfs_watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
}

static void alarm_ready(struct rfs_watch *watch, uint32_t events)
{
    (void)events;
    container_of(watch, struct rfs_loop, alarm)->alarm_us = RFS_NEVER;
}

int rfs_loop_create(struct rfs_loop **out)
{
    struct rfs_loop *loop = calloc(1, sizeof(*loop));

    if (!loop)
        return -ENOMEM;
    rfs_loop_adopt(loop);
    rfs_timer_queue_init(&loop->timers);
    rfs_list_init(&loop->soon);
    loop->alarm_us = RFS_NEVER;
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    loop->wakeup.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    loop->wakeup.ready = wakeup_ready;
    loop->alarm.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    loop->alarm.ready = alarm_ready;
    if (rfs_watch_start(loop, &loop->wakeup, EPOLLIN | EPOLLET) ||
        rfs_watch_start(loop, &loop->alarm, EPOLLIN | EPOLLET)) {
        rfs_loop_destroy(loop);
        return -EMFILE;
    }
    *out = loop;
    return 0;
}

void rfs_loop_destroy(struct rfs_loop *loop)
{
    close(loop->alarm.fd);
    close(loop->wakeup.fd);
    close(loop->epoll_fd);
    free(loop);
}

void rfs_loop_adopt(struct rfs_loop *loop)
{
    loop->thread = pthread_self();
}

bool rfs_loop_is_current(const struct rfs_loop *loop)
{
    return pthread_equal(loop->thread, pthread_self());
}

int rfs_watch_start(struct rfs_loop *loop, struct rfs_watch *watch, uint32_t events)
{
    struct epoll_event event = { .events = events, .data.ptr = watch };

    assert(rfs_loop_is_current(loop) && watch->ready);
    if (watch->active && watch->events == events)
        return 0;
    if (epoll_ctl(loop->epoll_fd, watch->active ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watch->fd, &event))
        return -errno;
    watch->events = events;
    watch->active = true;
    return 0;
}

void rfs_watch_stop(struct rfs_loop *loop, struct rfs_watch *watch)
{
    if (!watch->active)
        return;
    assert(rfs_loop_is_current(loop));
    watch->active = false;
    epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    for (int i = 0; i < loop->event_count; i++) {
        if (loop->events[i].data.ptr == watch)
            loop->events[i].data.ptr = NULL;
    }
}

void rfs_timer_start(struct rfs_loop *loop, struct rfs_timer *timer, uint64_t due_us)
{
    assert(rfs_loop_is_current(loop) && timer->fire);
    rfs_timer_stop(timer);
    if (due_us == RFS_NEVER)
        return;
    timer->due_us = due_us;
    if (due_us == 0)
        rfs_list_append(&loop->soon, &timer->in_loop);
    else
        rfs_timer_queue_add(&loop->timers, timer);
}

void rfs_loop_enqueue(struct rfs_loop *loop, struct rfs_task *task)
{
    struct rfs_task *newest = atomic_load(&loop->posted);

    do {
        task->next = newest;
    } while (!atomic_compare_exchange_weak(&loop->posted, &newest, task));
}

void rfs_loop_wake(struct rfs_loop *loop)
{
    if (atomic_exchange(&loop->waiting, false))
        eventfd_write(loop->wakeup.fd, 1);
}

void rfs_loop_post(struct rfs_loop *loop, struct rfs_task *task)
{
    rfs_loop_enqueue(loop, task);
    rfs_loop_wake(loop);
}

/* Returns whether a timer is due now; otherwise makes sure that the timerfd expires in time. */
static bool set_alarm(struct rfs_loop *loop, uint64_t now_us)
{
    uint64_t due_us = rfs_timer_queue_earliest_us(&loop->timers);
    struct itimerspec setting = { 0 };

    if (due_us <= now_us)
        return true;
    if (due_us < loop->alarm_us) {
        loop->alarm_us = due_us;
        setting.it_value = rfs_timespec_of(due_us);
        timerfd_settime(loop->alarm.fd, TFD_TIMER_ABSTIME, &setting, NULL);
    }
    return false;
}

void rfs_loop_stay_awake(struct rfs_loop *loop, uint64_t duration_us)
{
    loop->awake_until_us = rfs_now_us() + duration_us;
}

static void wait_for_events(struct rfs_loop *loop, uint64_t now_us)
{
    bool busy = !rfs_list_empty(&loop->soon) || set_alarm(loop, now_us);

    if (!busy && !atomic_load(&loop->posted) && now_us < loop->awake_until_us) {
        sched_yield();
        busy = true;
    }

    atomic_store(&loop->waiting, !busy);
    busy = busy || atomic_load(&loop->posted);
    loop->event_count = epoll_wait(loop->epoll_fd, loop->events, EVENTS_PER_TURN, busy ? 0 : -1);
    atomic_store(&loop->waiting, false);
}

static void run_watches(struct rfs_loop *loop)
{
    for (int i = 0; i < loop->event_count; i++) {
        struct rfs_watch *watch = loop->events[i].data.ptr;

        if (watch)
            watch->ready(watch, loop->events[i].events);
    }
    loop->event_count = 0;
}

static void run_tasks(struct rfs_loop *loop)
{
    struct rfs_task *newest = atomic_exchange(&loop->posted, NULL);
    struct rfs_task *oldest = NULL;

    while (newest) {
        struct rfs_task *task = newest;

        newest = task->next;
        task->next = oldest;
        oldest = task;
    }
    while (oldest) {
        struct rfs_task *task = oldest;

        oldest = task->next;
        task->run(task);
    }
}

static void run_timers(struct rfs_loop *loop, uint64_t due_by_us)
{
    for (int i = 0; i < TIMERS_PER_TURN; i++) {
        struct rfs_timer *timer = rfs_timer_queue_pop(&loop->timers, due_by_us);

        if (!timer)
            return;
        timer->fire(timer);
    }
}

static void run_soon_timers(struct rfs_loop *loop)
{
    for (int i = 0; i < TIMERS_PER_TURN && !rfs_list_empty(&loop->soon); i++) {
        struct rfs_timer *timer = RFS_LIST_POP(&loop->soon, struct rfs_timer, in_loop);

        timer->fire(timer);
    }
}

void rfs_loop_turn(struct rfs_loop *loop)
{
    /* A timer that falls due after this moment waits for the next poll of the descriptors. */
    uint64_t polled_us = rfs_now_us();

    assert(rfs_loop_is_current(loop));
    wait_for_events(loop, polled_us);
    run_watches(loop);
    run_tasks(loop);
    run_soon_timers(loop);
    run_timers(loop, polled_us);
}
