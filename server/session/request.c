#include "server/session/request.h"

#include "server/backend/names.h"
#include "server/session/opens.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A session's requests take only a few of each disk's threads, so that it starves no other. */
enum { MAX_RUNNING_EACH = 16, MAX_WAITING_EACH = 4096, SHORT_REPLY = PATH_MAX + 256 };
enum { GREEDY_FACTOR = 7 };

#define VACANT_RETRY_US (250 * RFS_MILLISECOND)

/* A request that has to touch the disk, and so runs on a disk thread. */
struct disk_request {
    struct rfs_client_session *session;
    struct rfs_root root; /* a copy, because a new owner may change the session's meanwhile */
    struct rfs_disk_job job;
    enum rfs_message type;
    uint64_t id;
    union argument {
        uint64_t cookie;        /* a listing's */
        uint64_t handle;        /* to open */
        struct rfs_hash parent; /* a look-up's */
    } argument;
    int result;
    struct rfs_error error;
    struct rfs_encoder reply;
    struct rfs_version *opened;
    char path[];
};

static int answer_about_names(struct disk_request *request)
{
    const struct rfs_root *root = &request->root;

    request->reply.size = request->type == RFS_LIST ? RFS_LONGEST_REPLY : SHORT_REPLY;
    request->reply.data = malloc(request->reply.size);
    if (!request->reply.data)
        return rfs_fail_memory(&request->error);
    if (request->type == RFS_LIST)
        return rfs_names_list(root, request->path, request->argument.cookie, &request->reply,
                              &request->error);
    if (request->type == RFS_LOOKUP)
        return rfs_names_look_up(root, request->path, &request->argument.parent, &request->reply,
                                 &request->error);
    return rfs_names_measure_space(root, &request->reply, &request->error);
}

static void run(struct rfs_disk_job *job)
{
    struct disk_request *request = container_of(job, struct disk_request, job);

    if (request->type == RFS_OPEN)
        request->result = rfs_version_open(request->session->context->versions, &request->root,
                                           request->path, &request->opened, &request->error);
    else
        request->result = answer_about_names(request);
    /* The job may have to wait for another disk now, and run again. */
    if (request->result || job->awaited) {
        free(request->reply.data);
        request->reply = (struct rfs_encoder){ 0 };
    }
}

/* Whether the session may have a file that would be the server's `count`th. One that has seven
 * times as many as are left may not, so that a greedy client leaves some for the others.
 * A file that it had before is exempt, or the order of sessions would decide whose come back. */
static int check_room_for_file(const struct rfs_open *open, size_t count, struct rfs_error *error)
{
    const struct rfs_client_session *session = open->session;
    size_t max = session->context->max_open_files;
    size_t own = session->opens.count - session->inherited_opens;

    if (count <= max && (open->again || own / GREEDY_FACTOR <= max - count))
        return 0;
    return rfs_fail(error, RFS_CAPACITY, ENFILE,
                    "the server has %zu files open, %zu of them for this session, and its limit is "
                    "%zu; raise 'ulimit -n' for it",
                    count - 1, own - 1, max);
}

/* The handle may have been closed, or asked for again, in the meantime. The limit is checked here,
 * where it is known whether the file costs a descriptor, and how many opens came first. */
static void finish_open(struct disk_request *request)
{
    struct rfs_client_session *session = request->session;
    struct rfs_open *open = rfs_open_find(session, request->argument.handle);
    struct rfs_version *version = request->opened ? rfs_version_share(request->opened) : NULL;
    bool wanted = open && open->request_id == request->id;

    if (wanted && version && version == request->opened)
        request->result =
            check_room_for_file(open, session->context->versions->open.count, &request->error);
    if (wanted && request->result == 0) {
        rfs_open_complete(open, version);
        return;
    }
    if (wanted)
        rfs_open_close(open);
    if (version)
        rfs_version_put(version);
}

/* These failures say what is, or is not, under a name. They are no fault of the server. A
 * vacant export reports itself. */
static bool is_ordinary_answer(const struct disk_request *request)
{
    return request->result == -ENOENT || request->result == -ENOTDIR ||
           request->result == -ENOMEDIUM ||
           (request->type == RFS_LOOKUP &&
            (request->result == -ESTALE || request->result == -ENXIO));
}

static int fail_queue_full(struct rfs_error *error)
{
    return rfs_fail(error, RFS_CAPACITY, EAGAIN,
                    "a session may have at most %d requests waiting for one disk",
                    MAX_WAITING_EACH);
}

static void answer(struct disk_request *request, int refusal)
{
    struct rfs_client_session *session = request->session;

    if (refusal)
        request->result = fail_queue_full(&request->error);
    if (request->type == RFS_OPEN)
        finish_open(request);
    if (request->result && !refusal && !is_ordinary_answer(request))
        rfs_error_report(&request->error);
    if (request->result)
        rfs_client_session_refuse(session, request->id, &request->error);
    else if (request->type != RFS_OPEN)
        rfs_client_session_send(session, RFS_REPLY, request->id, &request->reply);
}

static void done(struct rfs_disk_job *job, int refusal)
{
    struct disk_request *request = container_of(job, struct disk_request, job);
    struct rfs_client_session *session = request->session;

    /* An older client passes over no server that hangs when a name is absent on the others. It
     * gets the answer that it has always had for a removed directory. */
    if (request->result == -ENOMEDIUM && session->root.export->vacancy == RFS_EXPORT_REMOVED &&
        !(session->client_abilities & RFS_AWAITS_REMOVED_EXPORT))
        request->result =
            rfs_fail(&request->error, RFS_IO, ENOENT, "the directory of the export %s is gone",
                     session->root.export->name);
    /* A vacant export gives no answer, as if its disk hung. Every client then asks other replicas
     * and waits, where any error would reach its readers. */
    if (!refusal && request->result == -ENOMEDIUM && session->connection) {
        rfs_timer_advance(session->context->loop, &session->vacant_retry,
                          rfs_now_us() + VACANT_RETRY_US);
        rfs_disk_queue_submit(&session->disk_queue, job);
        return;
    }
    if (refusal != ECANCELED)
        answer(request, refusal);
    free(request->reply.data);
    free(request);
    assert(session->disk_requests > 0);
    session->disk_requests--;
    rfs_client_session_free_if_done(session);
}

static bool is_paused(struct rfs_disk_queue *queue)
{
    const struct rfs_client_session *session =
        container_of(queue, struct rfs_client_session, disk_queue);

    return rfs_client_session_backed_up(session) || rfs_list_linked(&session->vacant_retry.in_loop);
}

static void retry_vacant_export(struct rfs_timer *timer)
{
    rfs_disk_queue_resume(
        &container_of(timer, struct rfs_client_session, vacant_retry)->disk_queue);
}

void rfs_client_session_open_queue(struct rfs_client_session *session)
{
    session->disk_queue = (struct rfs_disk_queue){ .max_running = MAX_RUNNING_EACH,
                                                   .max_jobs = MAX_WAITING_EACH,
                                                   .is_paused = is_paused };
    session->vacant_retry.fire = retry_vacant_export;
    rfs_disk_queue_open(&session->disk_queue, session->root.export->disk, RFS_LANE_NAMES);
}

static int queue_disk_request(struct rfs_client_session *session, enum rfs_message type,
                              uint64_t id, const char *path, union argument argument,
                              struct rfs_error *error)
{
    struct disk_request *request;

    if (rfs_disk_queue_is_full(&session->disk_queue))
        return fail_queue_full(error);
    request = malloc(sizeof(*request) + strlen(path) + 1);
    if (!request)
        return rfs_fail_memory(error);
    *request = (struct disk_request){ .session = session,
                                      .root = session->root,
                                      .job = { .run = run, .done = done },
                                      .type = type,
                                      .id = id,
                                      .argument = argument };
    memcpy(request->path, path, strlen(path) + 1);
    session->disk_requests++;
    rfs_disk_queue_submit(&session->disk_queue, &request->job);
    return 0;
}

static int handle_name_request(struct rfs_client_session *session, enum rfs_message type,
                               uint64_t id, struct rfs_decoder *body, struct rfs_error *error)
{
    char path[PATH_MAX];
    union argument argument = { .parent = { { 0 } } };

    rfs_get_text(body, path, sizeof(path));
    if (type == RFS_LIST)
        argument.cookie = rfs_get_u64(body);
    if (type == RFS_LOOKUP && body->left >= sizeof(argument.parent))
        argument.parent = rfs_get_hash(body);
    if (body->failed)
        return rfs_fail_malformed(error, "path");
    return queue_disk_request(session, type, id, path, argument, error);
}

static int handle_open(struct rfs_client_session *session, uint64_t id, struct rfs_decoder *body,
                       struct rfs_error *error)
{
    uint64_t handle = rfs_get_u64(body);
    struct rfs_hash wanted = rfs_get_hash(body);
    uint32_t flags = rfs_get_u32(body);
    struct rfs_version *version;
    struct rfs_open *open;
    char path[PATH_MAX];

    rfs_get_text(body, path, sizeof(path));
    if (body->failed)
        return rfs_fail_malformed(error, "request to open");
    open = rfs_open_claim(session, handle, id, error);
    if (!open)
        return -error->code;
    open->wants_digest = flags & RFS_OPEN_WANT_DIGEST;
    open->again = flags & RFS_OPEN_AGAIN;
    /* A version that is open already is found even if its name has gone. */
    version = rfs_version_find(session->context->versions, &wanted);
    if (version) {
        rfs_open_complete(open, version);
        return 0;
    }
    if (queue_disk_request(session, RFS_OPEN, id, path, (union argument){ .handle = handle },
                           error) == 0)
        return 0;
    rfs_open_close(open);
    return -error->code;
}

static int request_lease(struct rfs_client_session *session, uint64_t handle,
                         struct rfs_lease_request *request, struct rfs_error *error)
{
    const struct rfs_open *open = rfs_open_find(session, handle);

    if (!open || !open->version)
        return rfs_fail(error, RFS_SESSION, EBADF, "that file is not open in this session");
    if (request->extent >= rfs_extent_count(open->version->record.size))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "that extent is past the end of %s",
                        open->version->name);
    request->version = open->version;
    rfs_lease_holder_request(&session->holder, request);
    return 0;
}

static int handle_lease(struct rfs_client_session *session, uint64_t id, struct rfs_decoder *body,
                        struct rfs_error *error)
{
    struct rfs_lease_request request = { .id = id };
    uint64_t handle = rfs_get_u64(body);

    request.extent = rfs_get_u64(body);
    request.need = rfs_get_u8(body);
    if (body->failed)
        return rfs_fail_malformed(error, "request for a lease");
    return request_lease(session, handle, &request, error);
}

static int handle_lease_range(struct rfs_client_session *session, uint64_t id,
                              struct rfs_decoder *body, struct rfs_error *error)
{
    struct rfs_lease_range range;

    rfs_get_lease_range(body, &range);
    if (body->failed)
        return rfs_fail_malformed(error, "request for leases");
    for (; range.extents.mask; id++) {
        struct rfs_lease_request request = {
            .id = id, .extent = rfs_subset_pop(&range.extents), .need = range.need, .in_range = true
        };

        if (request_lease(session, range.handle, &request, error))
            rfs_client_session_refuse(session, id, error);
    }
    return 0;
}

static void handle_release_ranges(struct rfs_client_session *session, struct rfs_decoder *body)
{
    while (body->left && !body->failed) {
        for (struct rfs_subset ids = rfs_get_subset(body); ids.mask;)
            rfs_lease_holder_release(&session->holder, rfs_subset_pop(&ids));
    }
}

static int handle_renew(struct rfs_client_session *session, uint64_t id, struct rfs_decoder *body,
                        struct rfs_error *error)
{
    uint64_t lease_id = rfs_get_u64(body);
    uint8_t bytes[sizeof(uint64_t)];
    struct rfs_encoder reply = RFS_ENCODER(bytes);

    if (body->failed)
        return rfs_fail_malformed(error, "request to renew a lease");
    if (rfs_lease_holder_renew(&session->holder, lease_id, error))
        return -error->code;
    rfs_put_u64(&reply, session->holder.manager->lease_time_us);
    rfs_client_session_send(session, RFS_REPLY, id, &reply);
    return 0;
}

static int dispatch(struct rfs_client_session *session, enum rfs_message type, uint64_t id,
                    struct rfs_decoder *body, struct rfs_error *error)
{
    switch (type) {
    case RFS_PING:
        rfs_client_session_send(session, RFS_REPLY, id, NULL);
        return 0;
    case RFS_LOOKUP:
    case RFS_LIST:
    case RFS_STATFS:
        return handle_name_request(session, type, id, body, error);
    case RFS_OPEN:
        return handle_open(session, id, body, error);
    case RFS_LEASE:
        return handle_lease(session, id, body, error);
    case RFS_LEASE_RANGE:
        return handle_lease_range(session, id, body, error);
    case RFS_RENEW:
        return handle_renew(session, id, body, error);
    case RFS_REPORT:
        rfs_usage_count_read(&session->context->lease_manager->arena.usage,
                             &session->holder.traffic, id);
        return 0;
    case RFS_RELEASE:
        rfs_lease_holder_release(&session->holder, id);
        return 0;
    case RFS_RELEASE_RANGES:
        handle_release_ranges(session, body);
        return 0;
    case RFS_HURRY:
        rfs_lease_holder_hurry(&session->holder, id);
        return 0;
    case RFS_CLOSE:
        if (rfs_open_find(session, id))
            rfs_open_close(rfs_open_find(session, id));
        return 0;
    default:
        if (type >= RFS_FIRST_UNANSWERED && type <= RFS_LAST_UNANSWERED)
            return 0;
        return rfs_fail(error, RFS_REQUEST, ENOSYS, "this server does not know request %u", type);
    }
}

void rfs_client_session_handle(struct rfs_client_session *session, enum rfs_message type,
                               uint64_t id, struct rfs_decoder *body)
{
    struct rfs_error error;

    assert(rfs_loop_is_current(session->context->loop) && !session->dismissed);
    if (dispatch(session, type, id, body, &error))
        rfs_client_session_refuse(session, id, &error);
}
