#include "server/backend/local.h"

#include "server/backend/digester.h"
#include "server/backend/local_read.h"
#include "server/backend/names.h"

#include <errno.h>
#include <stdlib.h>

/* A session's requests take only a few of each disk's threads. */
enum { MAX_RUNNING_EACH = 16, SHORT_REPLY = PATH_MAX + 256 };

struct queue {
    struct rfs_request_queue common;
    struct rfs_disk_queue jobs;
};

struct job {
    struct rfs_disk_job job;
    struct rfs_request *request;
    int result;
    struct rfs_local_file *opened;
};

static struct rfs_disk_queue *jobs_of(struct rfs_request_queue *queue)
{
    return &container_of(queue, struct queue, common)->jobs;
}

static int answer_about_names(struct rfs_request *request)
{
    const struct rfs_root *root = &request->root;

    request->reply.size = request->type == RFS_LIST ? RFS_LONGEST_REPLY : SHORT_REPLY;
    request->reply.data = malloc(request->reply.size);
    if (!request->reply.data)
        return rfs_fail_memory(&request->error);
    if (request->type == RFS_LIST)
        return rfs_names_list(root, request->path, request->cookie, &request->reply,
                              &request->error);
    if (request->type == RFS_LOOKUP)
        return rfs_names_look_up(root, request->path, &request->parent, &request->reply,
                                 &request->error);
    return rfs_names_measure_space(root, &request->reply, &request->error);
}

static void run(struct rfs_disk_job *disk_job)
{
    struct job *job = container_of(disk_job, struct job, job);
    struct rfs_request *request = job->request;

    if (request->type == RFS_OPEN)
        job->result =
            rfs_local_file_open(&request->root, request->path, &job->opened, &request->error);
    else
        job->result = answer_about_names(request);
    /* The job may have to wait for another disk now, and run again. */
    if (job->result || disk_job->awaited) {
        free(request->reply.data);
        request->reply = (struct rfs_encoder){ 0 };
    }
}

/* These failures say what is, or is not, under a name. They are no fault of the server. A
 * vacant export reports itself. */
static bool is_ordinary_answer(enum rfs_message type, int result)
{
    return result == -ENOENT || result == -ENOTDIR || result == -ENOMEDIUM ||
           (type == RFS_LOOKUP && (result == -ESTALE || result == -ENXIO));
}

static int fail_queue_full(struct rfs_error *error)
{
    return rfs_fail(error, RFS_CAPACITY, EAGAIN,
                    "a session may have at most %d requests waiting for one disk",
                    RFS_MAX_WAITING_REQUESTS);
}

static void done(struct rfs_disk_job *disk_job, int refusal)
{
    struct job *job = container_of(disk_job, struct job, job);
    struct rfs_request *request = job->request;
    int result = job->result;

    if (refusal)
        result = refusal == ECANCELED ? -ECANCELED : fail_queue_full(&request->error);
    else if (result && !is_ordinary_answer(request->type, result))
        rfs_error_report(&request->error);
    if (job->opened) {
        request->opened = &rfs_local_file_share(job->opened)->version;
        request->took_descriptor = request->opened == &job->opened->version;
    }
    free(job);
    request->done(request, result);
}

static int submit(struct rfs_request_queue *queue, struct rfs_request *request)
{
    struct job *job;

    if (rfs_disk_queue_is_full(jobs_of(queue)))
        return fail_queue_full(&request->error);
    job = malloc(sizeof(*job));
    if (!job)
        return rfs_fail_memory(&request->error);
    *job = (struct job){ .job = { .run = run, .done = done }, .request = request };
    rfs_disk_queue_submit(jobs_of(queue), &job->job);
    return 0;
}

static bool is_paused(struct rfs_disk_queue *jobs)
{
    const struct rfs_request_queue *queue = &container_of(jobs, struct queue, jobs)->common;

    return queue->is_paused(queue->owner);
}

static struct rfs_request_queue *create_queue(struct rfs_export *export)
{
    struct queue *queue = calloc(1, sizeof(*queue));

    if (!queue)
        return NULL;
    queue->jobs = (struct rfs_disk_queue){ .max_running = MAX_RUNNING_EACH,
                                           .max_jobs = RFS_MAX_WAITING_REQUESTS,
                                           .is_paused = is_paused };
    rfs_disk_queue_open(&queue->jobs, export->disk, RFS_LANE_NAMES);
    return &queue->common;
}

static void destroy_queue(struct rfs_request_queue *queue)
{
    rfs_disk_queue_close(jobs_of(queue));
    free(container_of(queue, struct queue, common));
}

static void resume(struct rfs_request_queue *queue)
{
    rfs_disk_queue_resume(jobs_of(queue));
}

static void drop(struct rfs_request_queue *queue)
{
    rfs_disk_queue_drop(jobs_of(queue));
}

/* A read of a disk cannot be stopped, and its extent may be wanted again. */
static bool withdraw(struct rfs_extent_read *read)
{
    (void)read;
    return false;
}

static bool hangs(const struct rfs_version *version)
{
    return rfs_local_file_of(version)->reads.lane->state == RFS_DISK_HUNG;
}

static void want_digest(struct rfs_version *version)
{
    struct rfs_local_file *file = rfs_local_file_of(version);

    rfs_digester_want(file->files->digester, file, NULL);
}

static void note_unused(struct rfs_version *version)
{
    struct rfs_local_file *file = rfs_local_file_of(version);

    rfs_digester_review_file(file->files->digester, file);
}

const struct rfs_backend rfs_local_backend = {
    .create_queue = create_queue,
    .destroy_queue = destroy_queue,
    .submit = submit,
    .resume = resume,
    .drop = drop,
    .read = rfs_local_read,
    .hurry = rfs_local_read_hurry,
    .withdraw = withdraw,
    .reuse = rfs_local_read_reuse,
    .is_being_written = rfs_local_file_is_being_written,
    .hangs = hangs,
    .want_digest = want_digest,
    .note_unused = note_unused,
    .close = rfs_local_file_close,
};
