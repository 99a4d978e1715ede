#include "server/backend/state_dir.h"

#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define LOAD_PATIENCE_US (250 * RFS_MILLISECOND)
#define WRITE_PATIENCE_US (10 * RFS_SECOND)
#define RETRY_EVERY_US (2 * RFS_SECOND)
#define MAX_QUEUED_BYTES (64 * RFS_MIB)

/* Writes run one at a time, so that a record is not removed before it is stored. */
enum { RUNNING_LOADS = 16, RUNNING_WRITES = 1, MAX_QUEUED = 65536 };

struct request {
    struct rfs_state_dir *state;
    struct rfs_disk_job job;
    struct rfs_digest_record record;
    struct rfs_state_waiter *waiter; /* NULL once it has been called */
    struct rfs_list in_awaited;
    uint64_t due_us;
    struct rfs_error error;
};

static struct request *request_of(struct rfs_disk_job *job)
{
    return container_of(job, struct request, job);
}

static size_t size_of_hashes(const struct rfs_digest_record *record)
{
    return rfs_extent_count(record->size) * sizeof(struct rfs_hash);
}

static int fail_slow(const struct rfs_state_dir *state, struct rfs_error *error)
{
    return rfs_fail(error, RFS_IO, ETIMEDOUT,
                    "cannot keep a digest in %s now: its disk hangs or is slow", state->disk->path);
}

static void release_waiter(struct request *request, const struct rfs_error *error)
{
    struct rfs_state_waiter *waiter = request->waiter;

    request->waiter = NULL;
    rfs_list_remove(&request->in_awaited);
    if (waiter)
        waiter->done(waiter, error);
}

static void finish(struct request *request)
{
    release_waiter(request, request->error.code ? &request->error : NULL);
    free(request->record.extent_hashes);
    free(request);
}

static void expire(struct rfs_timer *timer)
{
    struct rfs_state_requests *requests = container_of(timer, struct rfs_state_requests, expire);
    struct request *request;
    struct rfs_error error;

    fail_slow(requests->state, &error);
    while ((request = RFS_LIST_FIRST(&requests->awaited, struct request, in_awaited))) {
        if (request->due_us > rfs_now_us()) {
            rfs_timer_start(requests->state->disk->disks->loop, timer, request->due_us);
            return;
        }
        requests->state->passed_over++;
        release_waiter(request, &error);
    }
}

/* Has the record's keys and size, but no hashes. NULL, and counted, if there is no room. */
static struct request *make_request(struct rfs_state_requests *requests,
                                    const struct rfs_digest_record *record)
{
    struct request *request =
        rfs_disk_queue_is_full(&requests->queue) ? NULL : calloc(1, sizeof(*request));

    requests->state->dropped += !request;
    if (!request)
        return NULL;
    request->state = requests->state;
    request->record = *record;
    request->record.extent_hashes = NULL;
    return request;
}

/* Returns whether the waiter will be called. */
static bool await(struct rfs_state_requests *requests, struct request *request,
                  struct rfs_state_waiter *waiter, enum rfs_disk_state worst_awaited)
{
    if (requests->queue.lane->state > worst_awaited) {
        requests->state->passed_over++;
        return false;
    }
    request->waiter = waiter;
    request->due_us = rfs_now_us() + requests->patience_us;
    rfs_list_append(&requests->awaited, &request->in_awaited);
    rfs_timer_advance(requests->state->disk->disks->loop, &requests->expire, request->due_us);
    return true;
}

static void load(struct rfs_disk_job *job)
{
    struct request *request = request_of(job);

    request->record.extent_hashes = malloc(size_of_hashes(&request->record));
    if (request->record.extent_hashes)
        rfs_digest_load(request->state->disk->path, &request->record);
}

static void loaded(struct rfs_disk_job *job, int refusal)
{
    struct request *request = request_of(job);

    (void)refusal;
    if (rfs_hash_known(&request->record.digest))
        request->state->found(request->state, &request->record);
    finish(request);
}

bool rfs_state_dir_load(struct rfs_state_dir *state, const struct rfs_digest_record *record,
                        struct rfs_state_waiter *waiter)
{
    struct request *request = state->disk ? make_request(&state->loads, record) : NULL;

    if (!request)
        return false;
    request->job = (struct rfs_disk_job){ .run = load, .done = loaded };
    rfs_disk_queue_submit(&state->loads.queue, &request->job);
    return await(&state->loads, request, waiter, RFS_DISK_OK);
}

/* Logs only the first failure of a series, and its end. */
static void written(struct rfs_disk_job *job, int refusal)
{
    struct request *request = request_of(job);
    struct rfs_state_dir *state = request->state;

    (void)refusal;
    if (request->error.code && !state->failure.code)
        rfs_error_report(&request->error);
    if (!request->error.code && state->failure.code)
        rfs_log("digests can be kept in %s again", state->disk->path);
    state->failure = request->error;
    rfs_timer_start(state->disk->disks->loop, &state->retry,
                    state->failure.code ? rfs_now_us() + RETRY_EVERY_US : RFS_NEVER);
    state->queued_bytes -= size_of_hashes(&request->record);
    finish(request);
}

static void try_writing(struct rfs_disk_job *job)
{
    rfs_digest_try_writing(request_of(job)->state->disk->path, &request_of(job)->error);
}

static void retry(struct rfs_timer *timer)
{
    struct rfs_state_dir *state = container_of(timer, struct rfs_state_dir, retry);
    struct request *request = make_request(&state->writes, &(struct rfs_digest_record){ 0 });

    if (!request)
        return;
    request->job = (struct rfs_disk_job){ .run = try_writing, .done = written };
    rfs_disk_queue_submit(&state->writes.queue, &request->job);
}

static void save(struct rfs_disk_job *job)
{
    struct request *request = request_of(job);

    rfs_digest_save(request->state->disk->path, &request->record, &request->error);
}

int rfs_state_dir_save(struct rfs_state_dir *state, const struct rfs_digest_record *record,
                       struct rfs_state_waiter *waiter, struct rfs_error *error)
{
    size_t size = size_of_hashes(record);
    struct request *request;

    if (!state->disk)
        return rfs_fail(
            error, RFS_REQUEST, EROFS,
            "digests cannot be kept: start the server with a --state-dir outside its exports, "
            "on a disk that answers");
    if (state->queued_bytes >= MAX_QUEUED_BYTES || rfs_disk_queue_is_full(&state->writes.queue)) {
        state->dropped++;
        return fail_slow(state, error);
    }
    request = make_request(&state->writes, record);
    if (!request || !(request->record.extent_hashes = malloc(size + 1))) {
        free(request);
        return rfs_fail_memory(error);
    }
    memcpy(request->record.extent_hashes, record->extent_hashes, size);
    state->queued_bytes += size;
    request->job = (struct rfs_disk_job){ .run = save, .done = written };
    rfs_disk_queue_submit(&state->writes.queue, &request->job);
    return await(&state->writes, request, waiter, RFS_DISK_SLOW) ? 0 : fail_slow(state, error);
}

static void forget(struct rfs_disk_job *job)
{
    rfs_digest_forget(request_of(job)->state->disk->path, &request_of(job)->record);
}

static void forgotten(struct rfs_disk_job *job, int refusal)
{
    (void)refusal;
    finish(request_of(job));
}

void rfs_state_dir_forget(struct rfs_state_dir *state, const struct rfs_digest_record *record)
{
    struct request *request = state->disk ? make_request(&state->writes, record) : NULL;

    if (!request)
        return;
    request->job = (struct rfs_disk_job){ .run = forget, .done = forgotten };
    rfs_disk_queue_submit(&state->writes.queue, &request->job);
}

static void probe(const char *path)
{
    struct rfs_error ignored;

    rfs_digest_try_writing(path, &ignored);
}

static void start_requests(struct rfs_state_dir *state, struct rfs_state_requests *requests,
                           enum rfs_lane_kind kind, unsigned max_running, uint64_t patience_us)
{
    *requests = (struct rfs_state_requests){ .state = state,
                                             .queue = { .max_running = max_running,
                                                        .max_jobs = MAX_QUEUED },
                                             .expire.fire = expire,
                                             .patience_us = patience_us };
    rfs_list_init(&requests->awaited);
    rfs_disk_queue_open(&requests->queue, state->disk, kind);
}

int rfs_state_dir_start(struct rfs_state_dir *state, struct rfs_disks *disks, const char *path,
                        struct rfs_error *error)
{
    /* Not the filesystem's own disk, so that it takes no place from an export beside it. */
    state->disk = rfs_disk_get(disks, 0, path);
    if (!state->disk)
        return rfs_fail_memory(error);
    state->disk->probe = probe;
    state->disk->lanes[RFS_LANE_NAMES].overdue_us = LOAD_PATIENCE_US;
    state->retry.fire = retry;
    start_requests(state, &state->loads, RFS_LANE_NAMES, RUNNING_LOADS, LOAD_PATIENCE_US);
    start_requests(state, &state->writes, RFS_LANE_DATA, RUNNING_WRITES, WRITE_PATIENCE_US);
    return 0;
}

static const char *state_name(const struct rfs_state_dir *state)
{
    if (!state->disk)
        return "none";
    if (state->failure.code && rfs_disk_state(state->disk) == RFS_DISK_OK)
        return "failing";
    return rfs_disk_state_name(rfs_disk_state(state->disk));
}

json_t *rfs_state_dir_stats(const struct rfs_state_dir *state)
{
    json_t *stats = json_object();

    rfs_json_set_text(stats, "directory", state->disk ? state->disk->path : NULL);
    rfs_json_set_text(stats, "state", state_name(state));
    rfs_json_set_text(stats, "last_error", state->failure.code ? state->failure.message : NULL);
    rfs_json_set_count(stats, "passed_over", state->passed_over);
    rfs_json_set_count(stats, "dropped", state->dropped);
    return stats;
}
