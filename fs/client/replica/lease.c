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

/* Returns whether the request had not been sent, which it now never is. */
static bool withdraw_if_unsent(struct rfs_lease *lease)
{
    if (!rfs_list_linked(&lease->request.in_batch))
        return false;
    rfs_list_remove(&lease->request.in_batch);
    rfs_call_cancel(&lease->call);
    return true;
}

static bool server_may_hold(const struct rfs_lease *lease)
{
    return lease->call.session || lease->renewal_count || lease->answer_lost ||
           (lease->granted && rfs_now_us() < lease->expires_us);
}

static void destroy(struct rfs_lease *lease)
{
    struct rfs_leases *leases = lease->leases;

    assert(lease->holders == 0 && rfs_list_empty(&lease->waiters));
    if (!withdraw_if_unsent(lease) && server_may_hold(lease)) {
        rfs_lease_batch_release(&leases->batch, lease->request.id);
        /* A request that still waits may be ahead of others in the server's queue. */
        if (lease->call.session || rfs_now_us() < leases->recalled_until_us)
            rfs_lease_batch_send_soon(&leases->batch);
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

static void handle_refusal(struct rfs_lease *lease, const struct rfs_error *error)
{
    /* A server that has no room to look ahead is not at fault. */
    if (lease->file && lease->file->ops &&
        !(lease->request.need == RFS_NEED_LOOK_AHEAD && error->recoverable))
        lease->file->ops->refused(lease->file, error);
    notify_waiters(lease, error);
}

/* The lease has its `grant` and `times`, from `decoder`. */
static void handle_grant(struct rfs_lease *lease, const struct rfs_decoder *decoder)
{
    struct rfs_leases *leases = lease->leases;
    struct rfs_error error;

    rfs_lease_batch_note_grant(&leases->batch, &lease->request);
    if (decoder->failed || !rfs_hash_known(&lease->grant.sums.hash)) {
        rfs_fail_malformed(&error, "lease");
        handle_refusal(lease, &error);
        return;
    }
    lease->granted = true;
    rfs_histogram_add(leases->latency, rfs_now_us() - lease->asked_us);
    extend(lease, lease->asked_us, lease->grant.lasts_us);
    if (lease->file && lease->file->ops)
        lease->file->ops->granted(lease->file, lease);
    notify_waiters(lease, NULL);
}

static void answered(struct rfs_call *call, struct rfs_decoder *reply,
                     const struct rfs_error *error)
{
    struct rfs_lease *lease = container_of(call, struct rfs_lease, call);

    lease->answer_lost = !withdraw_if_unsent(lease) && !lease->leases->peer->session.up;
    if (error) {
        handle_refusal(lease, error);
        return;
    }
    rfs_get_grant(reply, &lease->grant);
    lease->times = rfs_peek_grant_times(reply);
    handle_grant(lease, reply);
}

void rfs_leases_handle_grants(struct rfs_leases *leases, struct rfs_decoder *body)
{
    struct rfs_keys keys = { .count = 0 };

    while (body->left && !body->failed) {
        struct rfs_granted granted;
        struct rfs_call *call;
        struct rfs_lease *lease;

        rfs_get_granted(body, &granted, &keys);
        call = RFS_TABLE_FIND(&leases->peer->session.calls, granted.id, struct rfs_call, entry);
        if (!call || call->done != answered)
            continue;
        lease = container_of(call, struct rfs_lease, call);
        withdraw_if_unsent(lease);
        rfs_call_cancel(call);
        lease->grant = granted.grant;
        lease->times = granted.times;
        handle_grant(lease, body);
    }
}

static struct rfs_lease *create(struct rfs_remote_file *file, uint64_t extent, enum rfs_need need)
{
    struct rfs_leases *leases = file->leases;
    struct rfs_lease *lease = calloc(1, sizeof(*lease));

    if (!lease)
        return NULL;
    lease->leases = leases;
    lease->file = file;
    lease->extent = extent;
    lease->asked_us = rfs_now_us();
    lease->renewed_us = lease->asked_us;
    lease->fresh_until_us = RFS_NEVER;
    lease->call.done = answered;
    rfs_list_init(&lease->waiters);
    rfs_list_append(&file->leased, &lease->in_file);
    rfs_list_append(&leases->all, &lease->in_all);
    leases->count++;
    lease->request = (struct rfs_batched_request){
        .id = rfs_session_begin_call(&leases->peer->session, &lease->call),
        .handle = file->handle,
        .extent = extent,
        .need = need,
    };
    rfs_lease_batch_request(&leases->batch, &lease->request);
    /* A file without `ops` only probes the server's disk, and is not read. */
    if (file->ops)
        rfs_peer_expect_transfer(leases->peer);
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
    if (lease->granted || lease->hurried || lease->request.need == RFS_NEED_DEMAND)
        return;
    lease->hurried = true;
    if (rfs_list_linked(&lease->request.in_batch))
        lease->request.need = RFS_NEED_DEMAND;
    else
        rfs_session_notify(&lease->leases->peer->session, RFS_HURRY, lease->request.id);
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
                          const struct rfs_hash *version, uint32_t flags, const char *path,
                          const struct rfs_encoder *more)
{
    uint8_t bytes[PATH_MAX + 128];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    /* Earlier requests mean the version that the handle has had so far. */
    rfs_lease_batch_send(&file->leases->batch);
    rfs_put_u64(&body, file->handle);
    rfs_put_hash(&body, version);
    rfs_put_u32(&body, flags);
    rfs_put_text(&body, path);
    if (more)
        rfs_put_bytes(&body, more->data, more->used);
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
        withdraw_if_unsent(lease);
        notify_waiters(lease, &error);
    }
    rfs_lease_batch_send_soon(&file->leases->batch);
}

void rfs_leases_void(struct rfs_leases *leases)
{
    RFS_LIST_EACH (&leases->all, lease, struct rfs_lease, in_all) {
        lease->expires_us = 0;
        retire(lease);
    }
    rfs_lease_batch_void(&leases->batch);
    leases->peer->pool.cannot_renew = false;
}

void rfs_leases_resume(struct rfs_leases *leases)
{
    rfs_lease_batch_resume(&leases->batch);
}

void rfs_leases_recall(struct rfs_leases *leases)
{
    leases->recalled_until_us = rfs_now_us() + RECALL_LASTS_US;
    RFS_LIST_EACH (&leases->idle, lease, struct rfs_lease, in_idle)
        destroy(lease);
    rfs_lease_batch_send_soon(&leases->batch);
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
    uint8_t bytes[sizeof(lease->request.id)];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    if (!lease->holders || renewal->call.session || !peer->session.up || peer->pool.cannot_renew ||
        !is_due_renewal(lease, now))
        return;
    *renewal = (struct rfs_renewal){ .call.done = renewed, .lease = lease, .asked_us = now };
    lease->renewal_count++;
    lease->renewed_us = now;
    rfs_put_u64(&body, lease->request.id);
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

    leases->reported_us = rfs_now_us();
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
    if (!leases->count || now >= rfs_next_tick_us(leases->reported_us, REPORT_EVERY_US)) {
        report_bytes_read(leases);
        rfs_lease_batch_send_soon(&leases->batch);
    }
    if (leases->count)
        rfs_timer_advance(leases->loop, timer,
                          rfs_next_tick_us(now, is_awaited ? RFS_LEASE_POLL_US : REPORT_EVERY_US));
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
    rfs_lease_batch_init(&leases->batch, loop, &peer->session);
}

void rfs_leases_finish(struct rfs_leases *leases)
{
    assert(leases->count == 0);
    rfs_timer_stop(&leases->timer);
    rfs_lease_batch_finish(&leases->batch);
}
