/* Batches of ranges on their way to the loop's thread, and completions on their way back. */
#include "lib/library.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct rdmafs_queue {
    struct rdmafs_client *client;

    pthread_mutex_t lock; /* guards these two */
    struct rfs_list completed;
    int fd; /* an eventfd that is readable while `completed` is not empty */

    /* Only the loop's thread uses the rest. */
    struct rfs_range_queue ranges;
    size_t outstanding;
    struct rfs_sync_call *destruction; /* finished when `outstanding` reaches 0 */
    struct rfs_list in_client;
};

struct request {
    struct rfs_range range;
    struct rdmafs_queue *queue;
    uint64_t tag;
    char *message;           /* after a failure, if there was memory for it */
    struct rfs_list in_list; /* its batch, and then the completed */
};

struct batch {
    struct rfs_task task;
    struct rfs_list requests;
};

static void free_requests(struct rfs_list *requests)
{
    RFS_LIST_EACH (requests, request, struct request, in_list) {
        free(request->message);
        free(request);
    }
}

static void attach_queue(struct rfs_sync_call *call)
{
    struct rdmafs_queue *queue = call->subject;

    rfs_range_queue_init(&queue->ranges, &call->client->ranges);
    rfs_list_append(&call->client->queues, &queue->in_client);
    rfs_sync_call_finish(call, 0);
}

static void release(struct rdmafs_queue *queue)
{
    assert(queue->outstanding == 0);
    free_requests(&queue->completed);
    pthread_mutex_destroy(&queue->lock);
    close(queue->fd);
    free(queue);
}

int rdmafs_queue_create(struct rdmafs_client *client, unsigned flags, struct rdmafs_queue **out)
{
    struct rdmafs_queue *queue;
    struct rfs_error error;

    if (rfs_library_check_flags(flags, 0))
        return -EINVAL;
    if (rfs_library_check_process(client))
        return -ECHILD;
    queue = calloc(1, sizeof(*queue));
    if (queue)
        queue->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!queue || queue->fd < 0) {
        rfs_fail_errno(&error, RFS_RESOURCE, errno, "cannot create a queue");
        free(queue);
        return rfs_library_fail(&error);
    }
    queue->client = client;
    pthread_mutex_init(&queue->lock, NULL);
    rfs_list_init(&queue->completed);
    *out = queue;
    return rfs_sync_call_simple(client, attach_queue, queue);
}

static void drain(struct rfs_sync_call *call)
{
    struct rdmafs_queue *queue = call->subject;

    rfs_list_remove(&queue->in_client);
    rfs_range_queue_cancel(&queue->ranges);
    if (queue->outstanding)
        queue->destruction = call;
    else
        rfs_sync_call_finish(call, 0);
}

void rdmafs_queue_destroy(struct rdmafs_queue *queue)
{
    RFS_NOT_CANCELLABLE;

    if (queue && rfs_sync_call_simple(queue->client, drain, queue) == 0)
        release(queue);
}

void rfs_library_destroy_queues(struct rdmafs_client *client)
{
    RFS_LIST_EACH (&client->queues, queue, struct rdmafs_queue, in_client)
        rdmafs_queue_destroy(queue);
}

int rdmafs_queue_fd(const struct rdmafs_queue *queue)
{
    return rfs_library_check_process(queue->client) ? -ECHILD : queue->fd;
}

static void cancel(struct rfs_sync_call *call)
{
    rfs_range_queue_cancel(call->subject);
    rfs_sync_call_finish(call, 0);
}

int rdmafs_cancel(struct rdmafs_queue *queue)
{
    return rfs_sync_call_simple(queue->client, cancel, &queue->ranges);
}

static void read_done(struct rfs_range *range, const struct rfs_error *error)
{
    struct request *request = container_of(range, struct request, range);
    struct rdmafs_queue *queue = request->queue;

    assert(rfs_loop_is_current(queue->client->loop) && queue->outstanding > 0);
    if (error)
        request->message = strdup(error->message);
    pthread_mutex_lock(&queue->lock);
    if (rfs_list_empty(&queue->completed))
        eventfd_write(queue->fd, 1);
    rfs_list_append(&queue->completed, &request->in_list);
    pthread_mutex_unlock(&queue->lock);
    if (--queue->outstanding == 0 && queue->destruction)
        rfs_sync_call_finish(queue->destruction, 0);
}

static void start_batch(struct rfs_task *task)
{
    struct batch *batch = container_of(task, struct batch, task);
    struct request *request;

    while ((request = RFS_LIST_POP(&batch->requests, struct request, in_list))) {
        request->queue->outstanding++;
        rfs_range_start(&request->range, &request->queue->ranges);
    }
    free(batch);
}

static int add_request(struct batch *batch, struct rdmafs_queue *queue, const void *theirs,
                       size_t size)
{
    struct rdmafs_range range;
    struct request *request;

    if (rfs_library_copy_in(&range, sizeof(range), theirs, size))
        return -E2BIG;
    if (!range.file || range.file->client != queue->client)
        return rfs_library_refuse(EINVAL, "a range's file is not one of the queue's client");
    if (range.length && !range.buffer)
        return rfs_library_refuse(EINVAL, "a range has no buffer");
    request = malloc(sizeof(*request));
    if (!request)
        return rfs_library_refuse(ENOMEM, "out of memory");
    *request = (struct request){
        .range = { .file = range.file->core,
                   .buffer = range.buffer,
                   .offset = range.offset,
                   .length = range.length,
                   .done = read_done },
        .queue = queue,
        .tag = range.tag,
    };
    rfs_list_append(&batch->requests, &request->in_list);
    return 0;
}

int rdmafs_submit(struct rdmafs_queue *queue, const struct rdmafs_range *ranges, size_t count,
                  size_t range_size)
{
    RFS_NOT_CANCELLABLE;
    struct batch *batch;
    int result = 0;

    if (rfs_library_check_size(range_size, RFS_SIZE_UP_TO(struct rdmafs_range, tag),
                               "rdmafs_range"))
        return -EINVAL;
    if (rfs_library_check_process(queue->client))
        return -ECHILD;
    batch = malloc(sizeof(*batch));
    if (!batch)
        return rfs_library_refuse(ENOMEM, "out of memory");
    batch->task.run = start_batch;
    rfs_list_init(&batch->requests);
    for (size_t i = 0; i < count && result == 0; i++)
        result = add_request(batch, queue, (const char *)ranges + i * range_size, range_size);
    if (result) {
        free_requests(&batch->requests);
        free(batch);
    } else {
        rfs_loop_post(queue->client->loop, &batch->task);
    }
    return result;
}

/* Moves up to `max` completed requests to `taken`. Returns whether there was any. */
static bool pop_completed(struct rdmafs_queue *queue, size_t max, struct rfs_list *taken)
{
    struct request *request;
    eventfd_t ignored;

    pthread_mutex_lock(&queue->lock);
    while (max-- && (request = RFS_LIST_POP(&queue->completed, struct request, in_list)))
        rfs_list_append(taken, &request->in_list);
    if (!rfs_list_empty(taken) && rfs_list_empty(&queue->completed))
        eventfd_read(queue->fd, &ignored);
    pthread_mutex_unlock(&queue->lock);
    return !rfs_list_empty(taken);
}

/* Returns false when the time is up, or a signal handler has run. */
static bool await_completed(const struct rdmafs_queue *queue, uint64_t deadline_us)
{
    struct pollfd readable = { .fd = queue->fd, .events = POLLIN };
    uint64_t left_us = deadline_us - rfs_min(rfs_now_us(), deadline_us);

    if (deadline_us == RFS_NEVER)
        return poll(&readable, 1, -1) > 0;
    return left_us && poll(&readable, 1, (int)rfs_divide_up(left_us, RFS_MILLISECOND)) > 0;
}

static int report(struct rfs_list *taken, char *completions, size_t size)
{
    bool explained = false;
    int count = 0;

    RFS_LIST_EACH (taken, request, struct request, in_list) {
        int result = request->range.result;
        struct rdmafs_completion completion = { request->tag,
                                                result ? result : (int64_t)request->range.length };

        if (result && !explained)
            rfs_library_refuse(-result, "%s",
                               request->message ? request->message : "a read failed");
        explained = explained || result;
        rfs_library_copy_out(completions + (size_t)count++ * size, size, &completion,
                             sizeof(completion));
    }
    free_requests(taken);
    return count;
}

int rdmafs_reap(struct rdmafs_queue *queue, struct rdmafs_completion *completions, size_t most,
                size_t completion_size, int timeout_ms)
{
    RFS_NOT_CANCELLABLE;
    uint64_t deadline_us =
        timeout_ms < 0 ? RFS_NEVER : rfs_now_us() + (uint64_t)timeout_ms * RFS_MILLISECOND;
    struct rfs_list taken;

    if (rfs_library_check_size(completion_size, RFS_SIZE_UP_TO(struct rdmafs_completion, result),
                               "rdmafs_completion"))
        return -EINVAL;
    if (rfs_library_check_process(queue->client))
        return -ECHILD;
    rfs_list_init(&taken);
    while (most && !pop_completed(queue, rfs_min(most, INT_MAX), &taken) &&
           await_completed(queue, deadline_us))
        continue;
    return report(&taken, (char *)completions, completion_size);
}
