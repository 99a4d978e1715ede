#include "fs/client/replica/lease_batch.h"

#include <assert.h>

enum { MAX_UNSENT_RELEASES = 256, SUBSETS_A_MESSAGE = 64 };

static bool takes_ranges(const struct rfs_lease_batch *batch)
{
    return batch->session->server_abilities & RFS_LEASES_RANGES;
}

static uint64_t next_release(const struct rfs_lease_batch *batch)
{
    return batch->released_ids[batch->releases_sent % RFS_RELEASES_REMEMBERED];
}

static void send_release_ranges(struct rfs_lease_batch *batch)
{
    uint8_t bytes[SUBSETS_A_MESSAGE * sizeof(struct rfs_subset)];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    while (batch->releases_sent < batch->release_count && body.used < body.size) {
        struct rfs_subset ids = { 0 };

        while (batch->releases_sent < batch->release_count &&
               rfs_subset_add(&ids, next_release(batch)))
            batch->releases_sent++;
        rfs_put_subset(&body, &ids);
    }
    rfs_session_send(batch->session, RFS_RELEASE_RANGES, 0, &body);
}

static void send_release(struct rfs_lease_batch *batch)
{
    rfs_session_notify(batch->session, RFS_RELEASE, next_release(batch));
    batch->releases_sent++;
}

static struct rfs_batched_request *next_request(struct rfs_lease_batch *batch)
{
    return RFS_LIST_FIRST(&batch->requests, struct rfs_batched_request, in_batch);
}

static void take(struct rfs_lease_batch *batch, struct rfs_batched_request *request)
{
    rfs_list_remove(&request->in_batch);
    request->releases_before = batch->releases_sent;
}

/* The server numbers a range's leases in the order of their extents. */
static void send_lease_range(struct rfs_lease_batch *batch)
{
    struct rfs_batched_request *last = next_request(batch);
    struct rfs_lease_range range = { last->handle, { last->extent, 1 }, last->need };
    uint64_t first_id = last->id;
    uint8_t bytes[sizeof(range)];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_batched_request *next;

    take(batch, last);
    while ((next = next_request(batch)) && next->id == last->id + 1 &&
           next->handle == range.handle && next->need == range.need &&
           next->extent > last->extent && rfs_subset_add(&range.extents, next->extent)) {
        take(batch, next);
        last = next;
    }
    rfs_put_lease_range(&body, &range);
    rfs_session_send(batch->session, RFS_LEASE_RANGE, first_id, &body);
}

static void send_lease(struct rfs_lease_batch *batch)
{
    struct rfs_batched_request *request = next_request(batch);
    uint8_t bytes[24];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    take(batch, request);
    rfs_put_u64(&body, request->handle);
    rfs_put_u64(&body, request->extent);
    rfs_put_u8(&body, (uint8_t)request->need);
    rfs_session_send(batch->session, RFS_LEASE, request->id, &body);
}

/* The releases go first, because they make room in the session's share of the arena. */
void rfs_lease_batch_send(struct rfs_lease_batch *batch)
{
    assert(batch->release_count - batch->releases_sent <= RFS_RELEASES_REMEMBERED);
    rfs_timer_stop(&batch->send);
    while (batch->releases_sent < batch->release_count)
        takes_ranges(batch) ? send_release_ranges(batch) : send_release(batch);
    while (next_request(batch))
        takes_ranges(batch) ? send_lease_range(batch) : send_lease(batch);
}

static void send_due(struct rfs_timer *timer)
{
    rfs_lease_batch_send(container_of(timer, struct rfs_lease_batch, send));
}

void rfs_lease_batch_send_soon(struct rfs_lease_batch *batch)
{
    rfs_timer_soon(batch->loop, &batch->send);
}

void rfs_lease_batch_request(struct rfs_lease_batch *batch, struct rfs_batched_request *request)
{
    rfs_list_append(&batch->requests, &request->in_batch);
    rfs_lease_batch_send_soon(batch);
}

void rfs_lease_batch_release(struct rfs_lease_batch *batch, uint64_t id)
{
    batch->released_ids[batch->release_count++ % RFS_RELEASES_REMEMBERED] = id;
    if (batch->release_count - batch->releases_sent >= MAX_UNSENT_RELEASES)
        rfs_lease_batch_send(batch);
    else
        rfs_timer_advance(batch->loop, &batch->send, rfs_now_us() + RFS_RELEASE_WITHIN_US);
}

void rfs_lease_batch_note_grant(struct rfs_lease_batch *batch,
                                const struct rfs_batched_request *request)
{
    batch->releases_arrived = rfs_max(batch->releases_arrived, request->releases_before);
}

void rfs_lease_batch_resume(struct rfs_lease_batch *batch)
{
    uint64_t count = batch->release_count;

    batch->releases_sent =
        count - rfs_min(count - batch->releases_arrived, RFS_RELEASES_REMEMBERED);
    rfs_lease_batch_send(batch);
}

void rfs_lease_batch_void(struct rfs_lease_batch *batch)
{
    batch->releases_sent = batch->release_count;
    batch->releases_arrived = batch->release_count;
}

void rfs_lease_batch_init(struct rfs_lease_batch *batch, struct rfs_loop *loop,
                          struct rfs_session *session)
{
    batch->loop = loop;
    batch->session = session;
    batch->send.fire = send_due;
    rfs_list_init(&batch->requests);
}

void rfs_lease_batch_finish(struct rfs_lease_batch *batch)
{
    assert(!next_request(batch));
    rfs_timer_stop(&batch->send);
}
