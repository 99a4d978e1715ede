#include "common/event/workqueue.h"

#include "common/event/thread.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

struct rfs_crew {
    struct rfs_loop *loop;
    const char *name;
    unsigned most_threads;
    unsigned thread_count;
    unsigned unfinished;

    pthread_mutex_t lock; /* guards queue and stopping */
    pthread_cond_t changed;
    struct rfs_list queue;
    bool stopping;

    pthread_t threads[];
};

static struct rfs_job *next_job(struct rfs_crew *crew)
{
    struct rfs_job *job;

    pthread_mutex_lock(&crew->lock);
    while (rfs_list_empty(&crew->queue) && !crew->stopping)
        pthread_cond_wait(&crew->changed, &crew->lock);
    job = RFS_LIST_POP(&crew->queue, struct rfs_job, in_queue);
    pthread_mutex_unlock(&crew->lock);
    return job;
}

static void *work(void *argument)
{
    struct rfs_crew *crew = argument;
    struct rfs_job *job;

    while ((job = next_job(crew))) {
        job->work(job);
        rfs_loop_post(crew->loop, &job->finish);
    }
    return NULL;
}

static int add_thread(struct rfs_crew *crew)
{
    int result = rfs_thread_start(&crew->threads[crew->thread_count], crew->name, work, crew);

    if (result == 0)
        crew->thread_count++;
    return result;
}

int rfs_crew_create(struct rfs_loop *loop, const char *name, unsigned most_threads,
                    struct rfs_crew **out)
{
    struct rfs_crew *crew = calloc(1, sizeof(*crew) + most_threads * sizeof(pthread_t));
    int result;

    if (!crew)
        return -ENOMEM;
    crew->loop = loop;
    crew->name = name;
    crew->most_threads = most_threads;
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->changed, NULL);
    rfs_list_init(&crew->queue);
    result = add_thread(crew);
    if (result) {
        rfs_crew_destroy(crew);
        return result;
    }
    *out = crew;
    return 0;
}

void rfs_crew_destroy(struct rfs_crew *crew)
{
    while (crew->unfinished)
        rfs_loop_turn(crew->loop);
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->changed);
    for (unsigned i = 0; i < crew->thread_count; i++)
        pthread_join(crew->threads[i], NULL);
    pthread_cond_destroy(&crew->changed);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}

static void finish(struct rfs_task *task)
{
    struct rfs_job *job = RFS_OWNER(task, struct rfs_job, finish);

    job->crew->unfinished--;
    job->done(job);
}

void rfs_crew_submit(struct rfs_crew *crew, struct rfs_job *job)
{
    job->crew = crew;
    job->finish.run = finish;
    /* If no thread can be added, the ones that are there get to the job. */
    if (++crew->unfinished > crew->thread_count && crew->thread_count < crew->most_threads)
        add_thread(crew);
    pthread_mutex_lock(&crew->lock);
    rfs_list_append(&crew->queue, &job->in_queue);
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_signal(&crew->changed);
}

unsigned rfs_processor_count(void)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed))
        return 1;
    return (unsigned)CPU_COUNT(&allowed);
}
