#include "common/event/workqueue.h"

#include "common/event/thread.h"

#include <assert.h>
#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define IDLE_US (10 * RFS_SECOND)

/* The `thread` of a work item that is not running. */
enum { BEHIND_OTHERS = 0, CHANGING_THREADS = -1 };
enum { FULL_BATCH = 8 };

struct rfs_workqueue {
    struct rfs_loop *loop;
    const char *name;
    unsigned max_threads;
    _Atomic unsigned unfinished;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t all_ended;
    struct rfs_list queue;
    unsigned queued_count;
    unsigned summoned_count; /* threads that were woken or started, and have yet to run */
    unsigned patient_count;  /* patient work items that have not run to their end */
    struct batch {
        struct rfs_work *first;
        struct rfs_work *last;
        unsigned count;
    } batch; /* work items that have run, and are not yet posted to the loop */
    uint64_t batches_taken;
    pthread_cond_t batch_taken;
    struct rfs_list idle; /* the latest first, so that a trickle of work lets the others end */
    uint64_t idle_us;
    unsigned thread_count;
    bool draining; /* the loop waits for all work, even the quiet */
    bool stopping;
    bool any_ended;
    pthread_t last_ended; /* the next thread to end joins it */
};

struct worker {
    sem_t woken; /* posted once by whoever takes it off the idle list */
    struct rfs_list in_idle;
};

/* Needs the lock. The caller must wake the thread, if there is one. */
static struct worker *take_idle(struct rfs_workqueue *workqueue)
{
    struct worker *worker = RFS_LIST_POP(&workqueue->idle, struct worker, in_idle);

    workqueue->summoned_count += worker != NULL;
    return worker;
}

static void wake_one(struct rfs_workqueue *workqueue)
{
    sem_post(&take_idle(workqueue)->woken);
}

/* Returns whether the idle time has passed. The only thread has none, and so never wakes for it. */
static bool wait_for_work(struct rfs_workqueue *workqueue, struct worker *worker)
{
    struct timespec due = rfs_timespec_after(CLOCK_MONOTONIC, workqueue->idle_us);
    bool is_alone = workqueue->thread_count == 1;
    bool is_woken;

    rfs_list_prepend(&workqueue->idle, &worker->in_idle);
    pthread_mutex_unlock(&workqueue->lock);
    is_woken = (is_alone ? sem_wait(&worker->woken)
                         : sem_clockwait(&worker->woken, CLOCK_MONOTONIC, &due)) == 0;
    pthread_mutex_lock(&workqueue->lock);
    if (rfs_list_linked(&worker->in_idle)) {
        rfs_list_remove(&worker->in_idle);
        return true;
    }
    /* The post is on its way, and the semaphore must outlast it. */
    while (!is_woken)
        is_woken = sem_wait(&worker->woken) == 0;
    workqueue->summoned_count--;
    return false;
}

static void *run(void *argument);

/* Needs the lock, which keeps the thread from ending before it has been named and counted. */
static int add_thread(struct rfs_workqueue *workqueue)
{
    pthread_t thread;
    int result = rfs_thread_start(&thread, workqueue->name, run, workqueue);

    workqueue->thread_count += result == 0;
    workqueue->summoned_count += result == 0;
    return result;
}

static void mark_behind_others(struct rfs_workqueue *workqueue)
{
    for (struct rfs_list *member = workqueue->queue.previous; member != &workqueue->queue;
         member = member->previous) {
        struct rfs_work *work = container_of(member, struct rfs_work, in_queue);

        if (work->thread == BEHIND_OTHERS)
            return;
        work->thread = BEHIND_OTHERS;
    }
}

/* Needs the lock. Sees that up to `wanted` threads are on their way to the queued work. If no
 * thread can be added, the existing threads run it later. */
static void summon(struct rfs_workqueue *workqueue, unsigned wanted)
{
    while (workqueue->summoned_count < rfs_min(wanted, workqueue->queued_count)) {
        if (!rfs_list_empty(&workqueue->idle)) {
            wake_one(workqueue);
        } else if (workqueue->thread_count >=
                   rfs_min(workqueue->unfinished, workqueue->max_threads)) {
            return;
        } else if (add_thread(workqueue)) {
            mark_behind_others(workqueue);
            return;
        }
    }
}

/* Needs the lock. NULL if the thread is to end. */
static struct rfs_work *next_work(struct rfs_workqueue *workqueue, struct worker *worker)
{
    bool is_spare = false;
    struct rfs_work *work;

    while (rfs_list_empty(&workqueue->queue) && !workqueue->stopping && !is_spare)
        is_spare = wait_for_work(workqueue, worker) && workqueue->thread_count > 1;
    work = RFS_LIST_POP(&workqueue->queue, struct rfs_work, in_queue);
    workqueue->queued_count -= work != NULL;
    summon(workqueue, 2);
    return work;
}

/* Needs the lock, and gives it up for a moment, because the loop that it wakes may want it. */
static void post_batch(struct rfs_workqueue *workqueue)
{
    struct rfs_work *first = workqueue->batch.first;

    workqueue->batch = (struct batch){ 0 };
    workqueue->batches_taken++;
    pthread_cond_broadcast(&workqueue->batch_taken);
    pthread_mutex_unlock(&workqueue->lock);
    rfs_loop_post(workqueue->loop, &first->finish);
    pthread_mutex_lock(&workqueue->lock);
}

/* Needs the lock. The thread that begins a batch waits, to post it if no other does in time. */
static void add_to_batch(struct rfs_workqueue *workqueue, struct rfs_work *work)
{
    struct batch *batch = &workqueue->batch;
    uint64_t taken = workqueue->batches_taken;
    struct timespec due;

    *(batch->last ? &batch->last->next_in_batch : &batch->first) = work;
    batch->last = work;
    batch->count++;
    work->has_run = true;
    workqueue->patient_count -= work->patient;
    if (work->patient && workqueue->patient_count && batch->count < FULL_BATCH) {
        if (batch->count > 1)
            return;
        due = rfs_timespec_after(CLOCK_MONOTONIC, RFS_WORK_PATIENCE_US);
        while (taken == workqueue->batches_taken &&
               pthread_cond_clockwait(&workqueue->batch_taken, &workqueue->lock, CLOCK_MONOTONIC,
                                      &due) != ETIMEDOUT)
            continue;
    }
    if (taken == workqueue->batches_taken)
        post_batch(workqueue);
}

static void *run(void *argument)
{
    struct rfs_workqueue *workqueue = argument;
    struct worker worker = { 0 };
    pid_t self = gettid();
    struct rfs_work *work;
    pthread_t earlier;
    bool any_ended;

    sem_init(&worker.woken, 0, 0);
    pthread_mutex_lock(&workqueue->lock);
    workqueue->summoned_count--;
    while ((work = next_work(workqueue, &worker))) {
        pthread_mutex_unlock(&workqueue->lock);
        work->thread = self;
        work->run(work);
        work->thread = CHANGING_THREADS;
        pthread_mutex_lock(&workqueue->lock);
        if (work->quiet && !workqueue->draining)
            rfs_loop_enqueue(workqueue->loop, &work->finish);
        else
            add_to_batch(workqueue, work);
    }
    earlier = workqueue->last_ended;
    any_ended = workqueue->any_ended;
    workqueue->last_ended = pthread_self();
    workqueue->any_ended = true;
    if (--workqueue->thread_count == 0)
        pthread_cond_signal(&workqueue->all_ended);
    pthread_mutex_unlock(&workqueue->lock);
    sem_destroy(&worker.woken);
    if (any_ended)
        pthread_join(earlier, NULL);
    return NULL;
}

int rfs_workqueue_create(struct rfs_loop *loop, const char *name, unsigned max_threads,
                         struct rfs_workqueue **out)
{
    struct rfs_workqueue *workqueue = calloc(1, sizeof(*workqueue));
    int result;

    if (!workqueue)
        return -ENOMEM;
    workqueue->loop = loop;
    workqueue->name = name;
    workqueue->max_threads = max_threads;
    workqueue->idle_us = IDLE_US;
    pthread_mutex_init(&workqueue->lock, NULL);
    pthread_cond_init(&workqueue->all_ended, NULL);
    pthread_cond_init(&workqueue->batch_taken, NULL);
    rfs_list_init(&workqueue->queue);
    rfs_list_init(&workqueue->idle);
    pthread_mutex_lock(&workqueue->lock);
    result = add_thread(workqueue);
    pthread_mutex_unlock(&workqueue->lock);
    if (result) {
        rfs_workqueue_destroy(workqueue);
        return result;
    }
    *out = workqueue;
    return 0;
}

void rfs_workqueue_destroy(struct rfs_workqueue *workqueue)
{
    pthread_mutex_lock(&workqueue->lock);
    workqueue->draining = true;
    pthread_mutex_unlock(&workqueue->lock);
    while (workqueue->unfinished)
        rfs_loop_turn(workqueue->loop);
    pthread_mutex_lock(&workqueue->lock);
    workqueue->stopping = true;
    while (!rfs_list_empty(&workqueue->idle))
        wake_one(workqueue);
    while (workqueue->thread_count)
        pthread_cond_wait(&workqueue->all_ended, &workqueue->lock);
    pthread_mutex_unlock(&workqueue->lock);
    if (workqueue->any_ended)
        pthread_join(workqueue->last_ended, NULL);
    pthread_cond_destroy(&workqueue->all_ended);
    pthread_cond_destroy(&workqueue->batch_taken);
    pthread_mutex_destroy(&workqueue->lock);
    free(workqueue);
}

void rfs_workqueue_set_idle_time(struct rfs_workqueue *workqueue, uint64_t idle_us)
{
    pthread_mutex_lock(&workqueue->lock);
    workqueue->idle_us = idle_us;
    pthread_mutex_unlock(&workqueue->lock);
}

static void finish(struct rfs_task *task)
{
    struct rfs_work *next;

    for (struct rfs_work *work = container_of(task, struct rfs_work, finish); work; work = next) {
        next = work->next_in_batch;
        assert(work->workqueue->unfinished > 0);
        work->workqueue->unfinished--;
        work->done(work);
    }
}

void rfs_workqueue_submit(struct rfs_workqueue *workqueue, struct rfs_work *work)
{
    struct worker *worker = NULL;

    assert(rfs_loop_is_current(workqueue->loop) && work->run && work->done);
    assert(!(work->quiet && work->patient));
    work->workqueue = workqueue;
    work->finish.run = finish;
    work->next_in_batch = NULL;
    work->has_run = false;
    pthread_mutex_lock(&workqueue->lock);
    work->thread =
        ++workqueue->unfinished > workqueue->max_threads ? BEHIND_OTHERS : CHANGING_THREADS;
    rfs_list_append(&workqueue->queue, &work->in_queue);
    workqueue->queued_count++;
    workqueue->patient_count += work->patient;
    if (workqueue->summoned_count == 0)
        worker = take_idle(workqueue);
    summon(workqueue, 1);
    pthread_mutex_unlock(&workqueue->lock);
    /* A thread that was woken under the lock would at once sleep on that. */
    if (worker)
        sem_post(&worker->woken);
}

void rfs_work_hurry(struct rfs_work *work)
{
    struct rfs_workqueue *workqueue = work->workqueue;

    if (!work->patient)
        return;
    pthread_mutex_lock(&workqueue->lock);
    work->patient = false;
    workqueue->patient_count -= !work->has_run;
    if (work->has_run && workqueue->batch.first)
        post_batch(workqueue);
    pthread_mutex_unlock(&workqueue->lock);
}

bool rfs_work_is_blocked(const struct rfs_work *work)
{
    pid_t thread = work->thread;

    return thread == BEHIND_OTHERS ||
           (thread != CHANGING_THREADS && !rfs_thread_is_runnable(thread));
}

unsigned rfs_processor_count(void)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed))
        return 1;
    return (unsigned)CPU_COUNT(&allowed);
}
