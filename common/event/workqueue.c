#include "common/event/workqueue.h"

#include "common/event/thread.h"

#include <assert.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>

struct rfs_workqueue {
    struct rfs_loop *loop;
    const char *name;
    unsigned max_threads;
    unsigned thread_count;
    unsigned unfinished;

    pthread_mutex_t lock; /* guards queue and stopping */
    pthread_cond_t changed;
    struct rfs_list queue;
    bool stopping;

    pthread_t threads[];
};

static struct rfs_work *next_work(struct rfs_workqueue *workqueue)
{
    struct rfs_work *work;

    pthread_mutex_lock(&workqueue->lock);
    while (rfs_list_empty(&workqueue->queue) && !workqueue->stopping)
        pthread_cond_wait(&workqueue->changed, &workqueue->lock);
    work = RFS_LIST_POP(&workqueue->queue, struct rfs_work, in_queue);
    pthread_mutex_unlock(&workqueue->lock);
    return work;
}

static void *run(void *argument)
{
    struct rfs_workqueue *workqueue = argument;
    struct rfs_work *work;

    while ((work = next_work(workqueue))) {
        work->run(work);
        rfs_loop_post(workqueue->loop, &work->finish);
    }
    return NULL;
}

static int add_thread(struct rfs_workqueue *workqueue)
{
    int result = rfs_thread_start(&workqueue->threads[workqueue->thread_count], workqueue->name,
                                  run, workqueue);

    if (result == 0)
        workqueue->thread_count++;
    return result;
}

int rfs_workqueue_create(struct rfs_loop *loop, const char *name, unsigned max_threads,
                         struct rfs_workqueue **out)
{
    struct rfs_workqueue *workqueue =
        calloc(1, sizeof(*workqueue) + max_threads * sizeof(pthread_t));
    int result;

    if (!workqueue)
        return -ENOMEM;
    workqueue->loop = loop;
    workqueue->name = name;
    workqueue->max_threads = max_threads;
    pthread_mutex_init(&workqueue->lock, NULL);
    pthread_cond_init(&workqueue->changed, NULL);
    rfs_list_init(&workqueue->queue);
    result = add_thread(workqueue);
    if (result) {
        rfs_workqueue_destroy(workqueue);
        return result;
    }
    *out = workqueue;
    return 0;
}

void rfs_workqueue_destroy(struct rfs_workqueue *workqueue)
{
    while (workqueue->unfinished)
        rfs_loop_turn(workqueue->loop);
    pthread_mutex_lock(&workqueue->lock);
    workqueue->stopping = true;
    pthread_mutex_unlock(&workqueue->lock);
    pthread_cond_broadcast(&workqueue->changed);
    for (unsigned i = 0; i < workqueue->thread_count; i++)
        pthread_join(workqueue->threads[i], NULL);
    pthread_cond_destroy(&workqueue->changed);
    pthread_mutex_destroy(&workqueue->lock);
    free(workqueue);
}

static void finish(struct rfs_task *task)
{
    struct rfs_work *work = container_of(task, struct rfs_work, finish);

    assert(work->workqueue->unfinished > 0);
    work->workqueue->unfinished--;
    work->done(work);
}

void rfs_workqueue_submit(struct rfs_workqueue *workqueue, struct rfs_work *work)
{
    assert(rfs_loop_is_current(workqueue->loop) && work->run && work->done);
    work->workqueue = workqueue;
    work->finish.run = finish;
    /* If no thread can be added, the existing threads run the work item later. */
    if (++workqueue->unfinished > workqueue->thread_count &&
        workqueue->thread_count < workqueue->max_threads)
        add_thread(workqueue);
    pthread_mutex_lock(&workqueue->lock);
    rfs_list_append(&workqueue->queue, &work->in_queue);
    pthread_mutex_unlock(&workqueue->lock);
    pthread_cond_signal(&workqueue->changed);
}

unsigned rfs_processor_count(void)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed))
        return 1;
    return (unsigned)CPU_COUNT(&allowed);
}
