#include "fs/client/replica/lease.h"

#include "common/log.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#define MAX_IDLE 1024
#define RECALL_LASTS_US RFS_SECOND
#define REPORT_EVERY_US (250 * RFS_MILLISECOND)

static void stop_sharing(struct rfs_lease *lease)
{
    if (lease->shared_at) {
        assert(*lease->shared_at == lease);
        *lease->shared_at = NULL;
    }
    lease->shared_at = NULL;
}

static void leave_idle(struct rfs_lease *lease)
{
    lease->leases->idle_count -= rfs_list_linked(&lease->in_idle);
    rfs_list_remove(&lease->in_idle);
}

static void destroy(struct rfs_lease *lease)
{
    struct rfs_leases *leases = lease->leases;
    bool server_may_hold_it = lease->call.session || lease->renewal_count || lease->answer_lost ||
                              (lease->granted && rfs_now_us() < lease->expires_us);

    assert(lease->holders == 0 && rfs_list_empty(&lease->waiters));
    if (server_may_hold_it) {
        leases->released_ids[leases->release_count++ % RFS_RELEASES_REMEMBERED] = lease->id;
        rfs_session_notify(&leases->peer->session, RFS_RELEASE, lease->id);
    }
    rfs_call_cancel(&lease->call);
    for (size_t i = 0; i < RFS_RENEWALS_A_TERM; i++)
        rfs_call_cancel(&lease->renewals[i].call);
    stop_sharing(lease);
    leave_idle(lease);
    rfs_list_remove(&lease->in_file);
    rfs_list_remove(&lease->in_all);
    leases->count--;
    free(lease);
}

/* The lease gets no new user, and ends with its last holder. */
static void retire(struct rfs_lease *lease)
{
    stop_sharing(lease);
    if (lease->holders == 0)
        destroy(lease);
}

static void hold(struct rfs_lease *lease)
{
    leave_idle(lease);
    lease->holders++;
}

static void put(struct rfs_lease *lease)
{
    struct rfs_leases *leases = lease->leases;

    assert(lease->holders > 0);
    if (--lease->holders)
        return;
    if (!lease->shared_at || rfs_now_us() < leases->recalled_until_us) {
        destroy(lease);
        return;
    }
    rfs_list_append(&leases->idle, &lease->in_idle);
    if (++leases->idle_count > MAX_IDLE)
        destroy(RFS_LIST_FIRST(&leases->idle, struct rfs_lease, in_idle));
}

void rfs_lease_put(struct rfs_lease_user *user, bool keep)
{
    struct rfs_lease *lease = user->lease;

    if (!lease)
        return;
    user->lease = NULL;
    rfs_list_remove(&user->in_waiters);
    if (!keep)
        stop_sharing(lease);
    put(lease);
}

static void notify_waiters(struct rfs_lease *lease, const struct rfs_error *error)
{
    struct rfs_lease_user *user;

    hold(lease);
    if (error)
        stop_sharing(lease);
    while ((user = RFS_LIST_POP(&lease->waiters, struct rfs_lease_user, in_waiters)))
        user->answered(user, error);
    put(lease);
}

/* The server counts from a request's arrival, so the lease ends here no later than there. */
static void extend(struct rfs_lease *lease, uint64_t asked_us, uint64_t lasts_us)
{
    uint64_t now = rfs_now_us();

    lease->expires_us = asked_us + lasts_us;
    lease->fresh_until_us =
        lease->expires_us - (lease->expires_us - rfs_min(now, lease->expires_us)) / 4;
}

static int decode_grant(struct rfs_lease *lease, struct rfs_decoder *reply, struct rfs_error *error)
{
    uint64_t now = rfs_now_us();

    rfs_get_grant(reply, &lease->grant);
    if (reply->failed || !rfs_hash_known(&lease->grant.sums.hash))
        return rfs_fail_malformed(error, "lease");
    lease->granted = true;
    lease->times = rfs_peek_grant_times(reply);
    rfs_histogram_add(lease->leases->latency, now - lease->asked_us);
    extend(lease, lease->asked_us, lease->grant.lasts_us);
    return 0;
}

static void answered(struct rfs_call *call, struct rfs_decoder *reply,
                     const struct rfs_error *error)
{
    struct rfs_lease *lease = container_of(call, struct rfs_lease, call);
    struct rfs_leases *leases = lease->leases;
    struct rfs_error malformed;

    lease->answer_lost = !leases->peer->session.up;
    if (!error)
        leases->releases_arrived = rfs_max(leases->releases_arrived, lease->releases_before);
    if (!error && decode_grant(lease, reply, &malformed))
        error = &malformed;
    if (!error && lease->file && lease->file->ops)
        lease->file->ops->granted(lease->file, lease);
    /* A server that has no room to look ahead is not at fault. */
    if (error && lease->file && lease->file->ops &&
        !(lease->need == RFS_NEED_LOOK_AHEAD && error->recoverable))
        lease->file->ops->refused(lease->file, error);
    notify_waiters(lease, error);
}

static struct rfs_lease *create(struct rfs_remote_file *file, uint64_t extent, enum rfs_need need)
{
    struct rfs_leases *leases = file->leases;
    struct rfs_lease *lease = calloc(1, sizeof(*lease));
    uint8_t bytes[24];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    if (!lease)
        return NULL;
    lease->leases = leases;
    lease->file = file;
    lease->extent = extent;
    lease->need = need;
    lease->releases_before = leases->release_count;
    lease->asked_us = rfs_now_us();
    lease->renewed_us = lease->asked_us;
    lease->fresh_until_us = RFS_NEVER;
    lease->call.done = answered;
    rfs_list_init(&lease->waiters);
    rfs_list_append(&file->leased, &lease->in_file);
    rfs_list_append(&leases->all, &lease->in_all);
    leases->count++;
    rfs_put_u64(&body, file->handle);
    rfs_put_u64(&body, extent);
    rfs_put_u8(&body, (uint8_t)need);
    lease->id = rfs_session_call(&leases->peer->session, &lease->call, RFS_LEASE, &body);
    return lease;
}

static int use(struct rfs_lease_user *user, struct rfs_lease *lease)
{
    assert(!user->lease);
    if (!lease)
        return -ENOMEM;
    hold(lease);
    user->lease = lease;
    if (lease->granted)
        return 0;
    rfs_list_append(&lease->waiters, &user->in_waiters);
    rfs_timer_advance(lease->leases->loop, &lease->leases->timer, rfs_now_us() + RFS_LEASE_POLL_US);
    return 0;
}

int rfs_lease_request(struct rfs_lease_user *user, struct rfs_remote_file *file, uint64_t extent,
                      enum rfs_need need)
{
    return use(user, create(file, extent, need));
}

void rfs_lease_hurry(struct rfs_lease *lease)
{
    if (lease->granted || lease->need != RFS_NEED_PREFETCH)
        return;
    lease->need = RFS_NEED_DEMAND;
    rfs_session_notify(&lease->leases->peer->session, RFS_HURRY, lease->id);
}

int rfs_lease_obtain(struct rfs_lease_user *user, struct rfs_remote_file *file, uint64_t extent,
                     struct rfs_lease **shared, enum rfs_need need)
{
    if (*shared && ((*shared)->file != file || rfs_now_us() >= (*shared)->fresh_until_us))
        retire(*shared);
    if (!*shared)
        *shared = create(file, extent, need);
    if (!*shared)
        return -ENOMEM;
    (*shared)->shared_at = shared;
    if (need == RFS_NEED_DEMAND)
        rfs_lease_hurry(*shared);
    return use(user, *shared);
}

void rfs_lease_look_ahead(struct rfs_remote_file *file, uint64_t extent, struct rfs_lease **shared)
{
    struct rfs_lease_user user = { 0 };

    if (*shared || rfs_now_us() < file->leases->recalled_until_us)
        return;
    rfs_lease_obtain(&user, file, extent, shared, RFS_NEED_LOOK_AHEAD);
    rfs_lease_put(&user, true);
}

void rfs_remote_file_init(struct rfs_remote_file *file, struct rfs_leases *leases, uint64_t handle,
                          const struct rfs_remote_file_ops *ops)
{
    *file = (struct rfs_remote_file){ .ops = ops, .leases = leases, .handle = handle };
    rfs_list_init(&file->leased);
}

void rfs_remote_file_open(struct rfs_remote_file *file, struct rfs_call *call,
                          const struct rfs_hash *version, uint32_t flags, const char *path)
{
    uint8_t bytes[PATH_MAX + 64];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    rfs_put_u64(&body, file->handle);
    rfs_put_hash(&body, version);
    rfs_put_u32(&body, flags);
    rfs_put_text(&body, path);
    rfs_session_call(&file->leases->peer->session, call, RFS_OPEN, &body);
}

void rfs_remote_file_drop_leases(struct rfs_remote_file *file)
{
    struct rfs_lease *lease;
    struct rfs_error error;
    struct rfs_list leased;

    rfs_fail(&error, RFS_SESSION, ECANCELED, "the file is no longer open there");
    /* A user may ask the same server again at once. */
    rfs_list_take_all(&leased, &file->leased);
    while ((lease = RFS_LIST_POP(&leased, struct rfs_lease, in_file))) {
        lease->file = NULL;
        notify_waiters(lease, &error);
    }
}

void rfs_leases_void(struct rfs_leases *leases)
{
    RFS_LIST_EACH (&leases->all, lease, struct rfs_lease, in_all) {
        lease->expires_us = 0;
        retire(lease);
    }
    leases->releases_arrived = leases->release_count;
    leases->peer->pool.cannot_renew = false;
}

void rfs_leases_resume(struct rfs_leases *leases)
{
    uint64_t count = leases->release_count;
    uint64_t in_doubt = rfs_min(count - leases->releases_arrived, RFS_RELEASES_REMEMBERED);

    for (uint64_t i = count - in_doubt; i < count; i++)
        rfs_session_notify(&leases->peer->session, RFS_RELEASE,
                           leases->released_ids[i % RFS_RELEASES_REMEMBERED]);
}

void rfs_leases_recall(struct rfs_leases *leases)
{
    leases->recalled_until_us = rfs_now_us() + RECALL_LASTS_US;
    RFS_LIST_EACH (&leases->idle, lease, struct rfs_lease, in_idle)
        destroy(lease);
}

static void renewed(struct rfs_call *call, struct rfs_decoder *reply, const struct rfs_error *error)
{
    struct rfs_renewal *renewal = container_of(call, struct rfs_renewal, call);
    struct rfs_lease *lease = renewal->lease;
    struct rfs_peer *peer = lease->leases->peer;
    uint64_t lasts_us = error ? 0 : rfs_get_u64(reply);

    if (error && error->code == ENOSYS && !peer->pool.cannot_renew) {
        peer->pool.cannot_renew = true;
        rfs_log("%s is slow to read from, and too old to renew leases, so some data may be fetched "
                "twice; upgrade it, or raise its --lease-time",
                peer->name);
    }
    if (error || reply->failed || !lease->granted)
        return;
    extend(lease, renewal->asked_us, lasts_us);
    rfs_pool_renew(&peer->pool, &lease->grant, lease->expires_us);
}

/* A client that gets no data stops renewing, and so frees the server's slots. Over a slow path the
 * renewals begin before any data, and even before the grant has arrived. */
static bool is_due_renewal(const struct rfs_lease *lease, uint64_t now)
{
    const struct rfs_peer *peer = lease->leases->peer;
    bool slow_path = peer->session.round_trip_us > RFS_SUSPICIOUS_US;
    uint64_t age_us = now - lease->renewed_us;

    if (peer->pool.heard_us <= lease->renewed_us && !(slow_path && lease->renewal_count < 2))
        return false;
    if (!lease->granted)
        return slow_path && lease->call.session && age_us >= RFS_SECOND;
    return now < lease->expires_us && (RFS_RENEWALS_A_TERM - 1) * age_us >= lease->expires_us - now;
}

static void renew_if_due(struct rfs_lease *lease, uint64_t now)
{
    struct rfs_peer *peer = lease->leases->peer;
    struct rfs_renewal *renewal = &lease->renewals[lease->renewal_count % RFS_RENEWALS_A_TERM];
    uint8_t bytes[sizeof(lease->id)];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    if (!lease->holders || renewal->call.session || !peer->session.up || peer->pool.cannot_renew ||
        !is_due_renewal(lease, now))
        return;
    *renewal = (struct rfs_renewal){ .call.done = renewed, .lease = lease, .asked_us = now };
    lease->renewal_count++;
    lease->renewed_us = now;
    rfs_put_u64(&body, lease->id);
    rfs_session_call(&peer->session, &renewal->call, RFS_RENEW, &body);
}

/* Sets *is_awaited if it meets a lease that someone waits for. */
static struct rfs_remote_file *find_stalled_file(struct rfs_leases *leases, bool *is_awaited)
{
    RFS_LIST_EACH (&leases->all, lease, struct rfs_lease, in_all) {
        if (rfs_list_empty(&lease->waiters) || !lease->file || !lease->file->ops)
            continue;
        *is_awaited = true;
        if (lease->asked_us + RFS_LEASE_POLL_US <= rfs_now_us() &&
            lease->file->ops->check_stall(lease->file, lease))
            return lease->file;
    }
    return NULL;
}

/* A server cannot see one-sided READs, so its stats depend on these reports. */
static void report_bytes_read(struct rfs_leases *leases)
{
    struct rfs_link_counters totals = { 0 };

    rfs_peer_count(leases->peer, &totals);
    if (totals.bytes > leases->reported_bytes)
        rfs_session_notify(&leases->peer->session, RFS_REPORT,
                           totals.bytes - leases->reported_bytes);
    leases->reported_bytes = totals.bytes;
}

static void poll_leases(struct rfs_timer *timer)
{
    struct rfs_leases *leases = container_of(timer, struct rfs_leases, timer);
    uint64_t now = rfs_now_us();
    bool is_awaited = false;

    RFS_LIST_EACH (&leases->idle, lease, struct rfs_lease, in_idle) {
        if (now >= lease->fresh_until_us)
            destroy(lease);
    }
    RFS_LIST_EACH (&leases->all, lease, struct rfs_lease, in_all)
        renew_if_due(lease, now);
    for (struct rfs_remote_file *stalled; (stalled = find_stalled_file(leases, &is_awaited));)
        rfs_remote_file_drop_leases(stalled);
    report_bytes_read(leases);
    if (leases->count)
        rfs_timer_advance(leases->loop, timer,
                          now + (is_awaited ? RFS_LEASE_POLL_US : REPORT_EVERY_US));
}

void rfs_leases_init(struct rfs_leases *leases, struct rfs_loop *loop, struct rfs_peer *peer,
                     struct rfs_histogram *latency)
{
    leases->loop = loop;
    leases->peer = peer;
    leases->latency = latency;
    leases->timer.fire = poll_leases;
    rfs_list_init(&leases->all);
    rfs_list_init(&leases->idle);
}

void rfs_leases_finish(struct rfs_leases *leases)
{
    assert(leases->count == 0);
    rfs_timer_stop(&leases->timer);
}
