#include "server/relay/queue.h"

#include "server/relay/answer.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* More than a disk gets, since a request for a part of the origin that hangs keeps its place. */
enum { MAX_RUNNING_EACH = 128 };

struct queue {
    struct rfs_request_queue common;
    struct rfs_relay *relay;
    struct rfs_list in_relay;
    struct rfs_list waiting;
    struct rfs_list running;
    size_t waiting_count;
    size_t running_count;
    struct rfs_timer start;
    bool restarts;
};

struct job {
    struct queue *queue;
    struct rfs_list in_queue;
    struct rfs_request *request;
    struct rfs_answer *answer; /* NULL while it waits */
};

static struct queue *queue_of(struct rfs_request_queue *common)
{
    return container_of(common, struct queue, common);
}

void rfs_relay_queue_resume(struct rfs_request_queue *common)
{
    struct queue *queue = queue_of(common);

    rfs_timer_soon(queue->relay->export.loop, &queue->start);
}

/* The request's `done` may destroy the queue. */
static void end_job(void *context, int result)
{
    struct job *job = context;
    struct queue *queue = job->queue;
    struct rfs_request *request = job->request;

    if (job->answer) {
        rfs_answer_destroy(job->answer);
        queue->running_count--;
    } else {
        queue->waiting_count--;
    }
    rfs_list_remove(&job->in_queue);
    free(job);
    if (queue->waiting_count)
        rfs_relay_queue_resume(&queue->common);
    request->done(request, result);
}

/* An answer may have filled some of the request in. */
static void give_up(struct job *job, int result)
{
    struct rfs_request *request = job->request;

    if (request->opened)
        rfs_version_put(request->opened);
    request->opened = NULL;
    free(request->reply.data);
    request->reply = (struct rfs_encoder){ 0 };
    end_job(job, result);
}

/* A session that has ended has had its requests dropped, so no `done` here destroys the queue. */
static void start_jobs(struct rfs_timer *timer)
{
    struct queue *queue = container_of(timer, struct queue, start);
    struct job *job;

    while (queue->restarts && (job = RFS_LIST_POP(&queue->running, struct job, in_queue)))
        give_up(job, rfs_fail(&job->request->error, RFS_IO, ENOMEDIUM, "it is to begin again"));
    queue->restarts = false;
    while (queue->running_count < MAX_RUNNING_EACH &&
           !queue->common.is_paused(queue->common.owner) &&
           (job = RFS_LIST_POP(&queue->waiting, struct job, in_queue))) {
        job->answer = rfs_answer_start(job->request, end_job, job);
        if (!job->answer) {
            end_job(job, rfs_fail_memory(&job->request->error));
            continue;
        }
        rfs_list_append(&queue->running, &job->in_queue);
        queue->waiting_count--;
        queue->running_count++;
    }
}

int rfs_relay_queue_submit(struct rfs_request_queue *common, struct rfs_request *request)
{
    struct queue *queue = queue_of(common);
    struct job *job;

    if (queue->waiting_count >= RFS_MAX_WAITING_REQUESTS)
        return rfs_fail(&request->error, RFS_CAPACITY, EAGAIN,
                        "a session may have at most %d requests waiting for a relay's origin",
                        RFS_MAX_WAITING_REQUESTS);
    job = malloc(sizeof(*job));
    if (!job)
        return rfs_fail_memory(&request->error);
    *job = (struct job){ .queue = queue, .request = request };
    rfs_list_append(&queue->waiting, &job->in_queue);
    queue->waiting_count++;
    rfs_relay_queue_resume(common);
    return 0;
}

void rfs_relay_queue_drop(struct rfs_request_queue *common)
{
    struct queue *queue = queue_of(common);

    RFS_LIST_EACH (&queue->waiting, job, struct job, in_queue)
        give_up(job, -ECANCELED);
    RFS_LIST_EACH (&queue->running, job, struct job, in_queue)
        give_up(job, -ECANCELED);
}

void rfs_relay_queues_restart(struct rfs_relay *relay)
{
    RFS_LIST_EACH (&relay->queues, queue, struct queue, in_relay) {
        queue->restarts = true;
        rfs_relay_queue_resume(&queue->common);
    }
}

struct rfs_request_queue *rfs_relay_queue_create(struct rfs_export *export)
{
    struct queue *queue = calloc(1, sizeof(*queue));

    if (!queue)
        return NULL;
    queue->relay = rfs_relay_of(export);
    queue->start.fire = start_jobs;
    rfs_list_init(&queue->waiting);
    rfs_list_init(&queue->running);
    rfs_list_append(&queue->relay->queues, &queue->in_relay);
    return &queue->common;
}

void rfs_relay_queue_destroy(struct rfs_request_queue *common)
{
    struct queue *queue = queue_of(common);

    assert(queue->waiting_count == 0 && queue->running_count == 0);
    rfs_timer_stop(&queue->start);
    rfs_list_remove(&queue->in_relay);
    free(queue);
}
