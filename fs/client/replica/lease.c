#include "fs/client/replica/lease.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_IDLE 1024
#define RECALL_LASTS_US RFS_SECOND
#define TIDY_EVERY_US (250 * RFS_MILLISECOND)

static void leave_extent(struct rfs_lease *lease)
{
    if (lease->extent)
        lease->extent->lease = NULL;
    lease->extent = NULL;
}

static void leave_idle(struct rfs_lease *lease)
{
    lease->replica->idle_lease_count -= rfs_list_linked(&lease->in_idle);
    rfs_list_remove(&lease->in_idle);
}

static void release(struct rfs_replica *replica, uint64_t id)
{
    replica->released_ids[replica->release_count++ % RFS_RELEASES_REMEMBERED] = id;
    rfs_session_notify(&replica->peer.session, RFS_RELEASE, id);
}

static void destroy(struct rfs_lease *lease)
{
    struct rfs_replica *replica = lease->replica;

    if (lease->call.session || lease->answer_lost ||
        (lease->granted && rfs_now_us() < lease->expires_us))
        release(replica, lease->id);
    rfs_call_cancel(&lease->call);
    leave_extent(lease);
    leave_idle(lease);
    rfs_list_remove(&lease->in_source);
    rfs_list_remove(&lease->in_replica);
    replica->lease_count--;
    free(lease);
}

/* Nobody new will use it, and it ends with its last holder. */
static void retire(struct rfs_lease *lease)
{
    leave_extent(lease);
    if (lease->holders == 0)
        destroy(lease);
}

static void put(struct rfs_lease *lease)
{
    struct rfs_replica *replica = lease->replica;
    if (--lease->holders)
        return;
    if (!lease->extent || rfs_now_us() < replica->recalled_until_us) {
        destroy(lease);
        return;
    }
    rfs_list_append(&replica->idle_leases, &lease->in_idle);
    if (++replica->idle_lease_count > MAX_IDLE)
        destroy(RFS_LIST_FIRST(&replica->idle_leases, struct rfs_lease, in_idle));
}

void rfs_lease_let_go(struct rfs_lease_user *user, bool keep)
{
    struct rfs_lease *lease = user->lease;

    if (!lease)
        return;
    user->lease = NULL;
    rfs_list_remove(&user->in_waiters);
    if (!keep)
        leave_extent(lease);
    put(lease);
}

static void hold(struct rfs_lease *lease)
{
    leave_idle(lease);
    lease->holders++;
}

static void notify_waiters(struct rfs_lease *lease, const struct rfs_error *error)
{
    struct rfs_lease_user *user;

    hold(lease);
    if (error)
        leave_extent(lease);
    while ((user = RFS_LIST_POP(&lease->waiters, struct rfs_lease_user, in_waiters)))
        user->answered(user, error);
    put(lease);
}

/* The server's time starts when it gets the request, so ours ends no later than its. */
static int decode_grant(struct rfs_lease *lease, struct rfs_decoder *reply, struct rfs_error *error)
{
    uint64_t now = rfs_now_us();

    rfs_get_grant(reply, &lease->grant);
    if (reply->failed || !rfs_hash_known(&lease->grant.sums.hash))
        return rfs_fail_malformed(error, "lease");
    lease->granted = true;
    lease->times = rfs_peek_grant_times(reply);
    rfs_histogram_add(&lease->replica->client->account.leases, now - lease->asked_us);
    if (lease->source) {
        lease->source->heard_us = now;
        lease->source->stalls = 0;
    }
    lease->expires_us = lease->asked_us + lease->grant.lasts_us;
    lease->fresh_until_us =
        lease->expires_us - (lease->expires_us - rfs_min(now, lease->expires_us)) / 4;
    return 0;
}

static void answered(struct rfs_call *call, struct rfs_decoder *reply,
                     const struct rfs_error *error)
{
    struct rfs_lease *lease = container_of(call, struct rfs_lease, call);
    struct rfs_replica *replica = lease->replica;
    struct rfs_error malformed;

    lease->answer_lost = !replica->peer.session.up;
    if (!error)
        replica->releases_arrived = rfs_max(replica->releases_arrived, lease->releases_before);
    if (!error && decode_grant(lease, reply, &malformed))
        error = &malformed;
    if (error && lease->source && !(lease->need == RFS_NEED_LOOK_AHEAD && error->recoverable))
        rfs_source_handle_error(lease->source, error);
    notify_waiters(lease, error);
}

static struct rfs_lease *create(struct rfs_source *source, const struct rfs_extent *extent,
                                enum rfs_need need)
{
    struct rfs_replica *replica = source->replica;
    struct rfs_lease *lease = calloc(1, sizeof(*lease));
    uint8_t bytes[24];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    if (!lease)
        return NULL;
    lease->replica = replica;
    lease->source = source;
    lease->need = need;
    lease->releases_before = replica->release_count;
    lease->asked_us = rfs_now_us();
    lease->fresh_until_us = RFS_NEVER;
    lease->call.done = answered;
    rfs_list_init(&lease->waiters);
    rfs_list_append(&source->leases, &lease->in_source);
    rfs_list_append(&replica->leases, &lease->in_replica);
    replica->lease_count++;
    rfs_timer_advance(replica->client->loop, &replica->lease_timer,
                      lease->asked_us + TIDY_EVERY_US);
    rfs_put_u64(&body, source->entry.key);
    rfs_put_u64(&body, extent->entry.key);
    rfs_put_u8(&body, (uint8_t)need);
    lease->id = rfs_session_call(&replica->peer.session, &lease->call, RFS_LEASE, &body);
    return lease;
}

static int use(struct rfs_lease_user *user, struct rfs_lease *lease)
{
    if (!lease)
        return -ENOMEM;
    hold(lease);
    user->lease = lease;
    if (!lease->granted)
        rfs_list_append(&lease->waiters, &user->in_waiters);
    return 0;
}

int rfs_lease_request(struct rfs_lease_user *user, struct rfs_source *source,
                      struct rfs_extent *extent, enum rfs_need need)
{
    return use(user, create(source, extent, need));
}

void rfs_lease_hurry(struct rfs_lease *lease)
{
    if (lease->granted || lease->need != RFS_NEED_PREFETCH)
        return;
    lease->need = RFS_NEED_DEMAND;
    rfs_session_notify(&lease->replica->peer.session, RFS_HURRY, lease->id);
}

int rfs_lease_obtain(struct rfs_lease_user *user, struct rfs_source *source,
                     struct rfs_extent *extent, enum rfs_need need)
{
    if (extent->lease &&
        (extent->lease->source != source || rfs_now_us() >= extent->lease->fresh_until_us))
        retire(extent->lease);
    if (!extent->lease)
        extent->lease = create(source, extent, need);
    if (extent->lease)
        extent->lease->extent = extent;
    if (extent->lease && need == RFS_NEED_DEMAND)
        rfs_lease_hurry(extent->lease);
    return use(user, extent->lease);
}

void rfs_lease_look_ahead(struct rfs_source *source, struct rfs_extent *extent)
{
    struct rfs_lease_user passing = { 0 };

    if (extent->lease || rfs_now_us() < source->replica->recalled_until_us)
        return;
    rfs_lease_obtain(&passing, source, extent, RFS_NEED_LOOK_AHEAD);
    rfs_lease_let_go(&passing, true);
}

void rfs_leases_drop(struct rfs_source *source)
{
    struct rfs_lease *lease;
    struct rfs_error error;

    rfs_fail(&error, RFS_SESSION, ECANCELED, "the file is no longer open there");
    while ((lease = RFS_LIST_POP(&source->leases, struct rfs_lease, in_source))) {
        lease->source = NULL;
        notify_waiters(lease, &error);
    }
}

void rfs_leases_void(struct rfs_replica *replica)
{
    RFS_LIST_EACH (&replica->leases, lease, struct rfs_lease, in_replica) {
        lease->expires_us = 0;
        retire(lease);
    }
    replica->releases_arrived = replica->release_count;
}

void rfs_leases_resume(struct rfs_replica *replica)
{
    uint64_t count = replica->release_count;
    uint64_t in_doubt = rfs_min(count - replica->releases_arrived, RFS_RELEASES_REMEMBERED);

    for (uint64_t i = count - in_doubt; i < count; i++)
        rfs_session_notify(&replica->peer.session, RFS_RELEASE,
                           replica->released_ids[i % RFS_RELEASES_REMEMBERED]);
}

void rfs_leases_recall(struct rfs_replica *replica)
{
    replica->recalled_until_us = rfs_now_us() + RECALL_LASTS_US;
    RFS_LIST_EACH (&replica->idle_leases, lease, struct rfs_lease, in_idle)
        destroy(lease);
}

static struct rfs_source *find_stalled_source(struct rfs_replica *replica)
{
    RFS_LIST_EACH (&replica->leases, lease, struct rfs_lease, in_replica) {
        if (!rfs_list_empty(&lease->waiters) && lease->source &&
            rfs_source_check_stall(lease->source, lease->asked_us))
            return lease->source;
    }
    return NULL;
}

static void tidy(struct rfs_timer *timer)
{
    struct rfs_replica *replica = container_of(timer, struct rfs_replica, lease_timer);
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&replica->idle_leases, lease, struct rfs_lease, in_idle) {
        if (now >= lease->fresh_until_us)
            destroy(lease);
    }
    for (struct rfs_source *stalled; (stalled = find_stalled_source(replica));)
        rfs_leases_drop(stalled);
    rfs_replica_report(replica);
    if (replica->lease_count)
        rfs_timer_advance(replica->client->loop, timer, now + TIDY_EVERY_US);
}

void rfs_leases_init(struct rfs_replica *replica)
{
    rfs_list_init(&replica->leases);
    rfs_list_init(&replica->idle_leases);
    replica->lease_timer.fire = tidy;
}
