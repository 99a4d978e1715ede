#include "server/session/request.h"

#include "server/session/opens.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { GREEDY_FACTOR = 7 };

#define WAITING_EVERY_US (80 * RFS_MILLISECOND)
#define VACANT_RETRY_US (250 * RFS_MILLISECOND)

/* A request that the export's backend answers. */
struct queued_request {
    struct rfs_request request;
    struct rfs_client_session *session;
    uint64_t id;
    uint64_t handle; /* to open */
    char path[];
};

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
static int finish_open(struct queued_request *queued, int result)
{
    struct rfs_client_session *session = queued->session;
    struct rfs_request *request = &queued->request;
    struct rfs_open *open = rfs_open_find(session, queued->handle);
    bool wanted = open && open->request_id == queued->id;

    if (wanted && request->took_descriptor) {
        result = check_room_for_file(open, session->context->versions->open.count, &request->error);
        if (result)
            rfs_error_report(&request->error);
    }
    if (wanted && result == 0) {
        rfs_open_complete(open, request->opened, request->path);
        return 0;
    }
    if (wanted)
        rfs_open_close(open);
    if (request->opened)
        rfs_version_put(request->opened);
    return result;
}

static void answer(struct queued_request *queued, int result)
{
    const struct rfs_request *request = &queued->request;

    if (request->type == RFS_OPEN)
        result = finish_open(queued, result);
    if (result)
        rfs_client_session_refuse(queued->session, queued->id, &request->error);
    else if (request->type != RFS_OPEN)
        rfs_client_session_send(queued->session, RFS_REPLY, queued->id, &request->reply);
}

static void done(struct rfs_request *request, int result)
{
    struct queued_request *queued = container_of(request, struct queued_request, request);
    struct rfs_client_session *session = queued->session;
    const struct rfs_export *export = session->root.export;

    /* An older client passes over no server that hangs when a name is absent on the others. It
     * gets the answer that it has always had for a removed directory. */
    if (result == -ENOMEDIUM && export->vacancy == RFS_EXPORT_REMOVED &&
        !(session->client_abilities & RFS_AWAITS_REMOVED_EXPORT))
        result = rfs_fail(&request->error, RFS_IO, ENOENT, "the directory of the export %s is gone",
                          export->name);
    /* A vacant export gives no answer, as if its disk hung. Every client then asks other replicas
     * and waits, where any error would reach its readers. */
    if (result == -ENOMEDIUM && session->connection) {
        rfs_timer_advance(session->context->loop, &session->vacant_retry,
                          rfs_now_us() + VACANT_RETRY_US);
        result = export->backend->submit(session->queue, request);
        if (result == 0)
            return;
    }
    if (result != -ECANCELED)
        answer(queued, result);
    free(request->reply.data);
    free(queued);
    assert(session->requests > 0);
    session->requests--;
    rfs_client_session_free_if_done(session);
}

static bool is_paused(void *owner)
{
    const struct rfs_client_session *session = owner;

    return rfs_client_session_backed_up(session) || rfs_list_linked(&session->vacant_retry.in_loop);
}

static void retry_vacant_export(struct rfs_timer *timer)
{
    struct rfs_client_session *session =
        container_of(timer, struct rfs_client_session, vacant_retry);

    session->root.export->backend->resume(session->queue);
}

/* A client takes a silent relay for slow, and has another fetch the same bytes. That is right only
 * if this one has lost its origin for good, and an origin whose port is full is silent now and
 * then. */
static void send_waiting_notice(struct rfs_timer *timer)
{
    struct rfs_client_session *session =
        container_of(timer, struct rfs_client_session, waiting_notice);
    const struct rfs_export *export = session->root.export;
    enum rfs_lease_wait wait = rfs_lease_holder_wait(&session->holder);
    uint8_t bytes[1];
    struct rfs_encoder flags = RFS_ENCODER(bytes);

    if (wait == RFS_WAITS_FOR_NOTHING && !session->requests)
        return;
    rfs_timer_start(session->context->loop, timer, rfs_now_us() + WAITING_EVERY_US);
    if (wait == RFS_WAITS_FOR_NOTHING && is_paused(session))
        return;
    if (!export->backend->origin_answers(export))
        rfs_put_u8(&flags, RFS_WAITING_CUT_OFF);
    else if (wait == RFS_WAITS_IN_VAIN)
        return;
    rfs_client_session_send(session, RFS_NOTICE_WAITING, 0, &flags);
}

static void plan_waiting_notice(struct rfs_client_session *session)
{
    if (session->root.export->origin)
        rfs_timer_advance(session->context->loop, &session->waiting_notice,
                          rfs_now_us() + WAITING_EVERY_US);
}

int rfs_client_session_open_queue(struct rfs_client_session *session, struct rfs_error *error)
{
    session->queue = session->root.export->backend->create_queue(session->root.export);
    if (!session->queue)
        return rfs_fail_memory(error);
    session->queue->is_paused = is_paused;
    session->queue->owner = session;
    session->vacant_retry.fire = retry_vacant_export;
    session->waiting_notice.fire = send_waiting_notice;
    return 0;
}

/* `request` has its type, its path and its argument. */
static int queue_request(struct rfs_client_session *session, const struct rfs_request *request,
                         uint64_t id, uint64_t handle, struct rfs_error *error)
{
    struct queued_request *queued = malloc(sizeof(*queued) + strlen(request->path) + 1);

    if (!queued)
        return rfs_fail_memory(error);
    *queued = (struct queued_request){ *request, session, id, handle };
    queued->request.path = memcpy(queued->path, request->path, strlen(request->path) + 1);
    /* A copy, because a new owner may change the session's meanwhile. */
    queued->request.root = session->root;
    queued->request.done = done;
    if (session->root.export->backend->submit(session->queue, &queued->request)) {
        *error = queued->request.error;
        free(queued);
        return -error->code;
    }
    session->requests++;
    plan_waiting_notice(session);
    return 0;
}

static int handle_name_request(struct rfs_client_session *session, enum rfs_message type,
                               uint64_t id, struct rfs_decoder *body, struct rfs_error *error)
{
    char path[PATH_MAX];
    struct rfs_request request = { .type = type, .path = path };

    rfs_get_text(body, path, sizeof(path));
    if (type == RFS_LIST)
        request.cookie = rfs_get_u64(body);
    if (type == RFS_LOOKUP && body->left >= sizeof(request.parent))
        request.parent = rfs_get_hash(body);
    if (body->failed)
        return rfs_fail_malformed(error, "path");
    return queue_request(session, &request, id, 0, error);
}

/* See server/relay/origin.h. */
static struct rfs_hash get_version_with_provenance(struct rfs_decoder *body)
{
    const struct rfs_hash store = rfs_get_hash(body);
    const struct rfs_hash version = rfs_get_hash(body);

    return rfs_hash_xor(&store, &version);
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
    if (body->left >= 2 * sizeof(wanted) && session->root.export->origin)
        wanted = get_version_with_provenance(body);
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
        rfs_open_complete(open, version, path);
        return 0;
    }
    if (queue_request(session,
                      &(struct rfs_request){ .type = RFS_OPEN, .path = path, .wanted = wanted }, id,
                      handle, error) == 0)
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
    if (request->extent >= rfs_extent_count(open->version->attributes.size))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "that extent is past the end of %s",
                        open->version->name);
    request->version = open->version;
    rfs_lease_holder_request(&session->holder, request);
    plan_waiting_notice(session);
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
        session->root.export->read_bytes +=
            rfs_usage_count_read(&session->context->lease_manager->arena.usage,
                                 &session->holder.traffic, &session->host, id);
        return 0;
    case RFS_DRAIN_REPORT:
        rfs_client_session_take_report(session, id, body);
        return 0;
    case RFS_KEY_REPORT:
        rfs_client_session_take_key_report(session, body);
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
