#include "transport/client/peer.h"

#include "common/log.h"
#include "common/text.h"
#include "transport/multipath/pool_links.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

static struct rfs_peer_link *from_pooled(struct rfs_pool_link *pooled)
{
    return container_of(pooled, struct rfs_peer_link, pooled);
}

struct rfs_peer_link *rfs_peer_link_at(const struct rfs_peer *peer, size_t index)
{
    return from_pooled(peer->pool.links[index]);
}

static bool is_verbs(const struct rfs_peer_link *link)
{
    return link->faulty.provider != &link->peer->network->tcp && !link->peer->network->ucx;
}

static void run_soon(struct rfs_peer *peer)
{
    rfs_timer_soon(peer->network->session.loop, &peer->run);
}

static void announce_transport(struct rfs_peer *peer)
{
    if (peer->announced == (peer->on_verbs ? RFS_SAID_VERBS : RFS_SAID_TCP))
        return;
    peer->announced = peer->on_verbs ? RFS_SAID_VERBS : RFS_SAID_TCP;
    if (peer->on_verbs)
        rfs_log("%s: reading by RDMA, over verbs", peer->name);
    else if (peer->network->transport == RFS_TRANSPORT_AUTO)
        rfs_log("%s: reading over TCP, because %s", peer->name, peer->why_no_verbs.message);
}

static void run(struct rfs_timer *timer)
{
    struct rfs_peer *peer = container_of(timer, struct rfs_peer, run);
    struct rfs_pool_link *carriers[RFS_MAX_LINKS];
    bool had_path = peer->has_path;

    peer->has_path = rfs_pool_has_path(&peer->pool);
    if (peer->has_path && rfs_pool_carriers(&peer->pool, carriers)) {
        peer->on_verbs = is_verbs(from_pooled(carriers[0]));
        announce_transport(peer);
    }
    rfs_timer_advance(peer->network->session.loop, timer, rfs_pool_run(&peer->pool, rfs_now_us()));
    if (peer->pool.in_flight_bytes)
        rfs_session_watch_closely(&peer->session);
    if (peer->has_path != had_path)
        peer->events->changed(peer);
}

static int start_connect(struct rfs_pool_link *pooled, struct rfs_error *error)
{
    struct rfs_peer_link *link = from_pooled(pooled);
    struct rfs_ticket ticket;

    if (!link->peer->session.up)
        return rfs_fail(error, RFS_SESSION, ENOTCONN, "there is no session with the server");
    ticket = rfs_session_ticket(&link->peer->session, link->slot);
    return rfs_faulty_connect(&link->faulty, &link->rail, &ticket, error);
}

static int post(struct rfs_pool_link *pooled, struct rfs_wr *wr)
{
    return rfs_faulty_post(&from_pooled(pooled)->faulty, wr);
}

static void disconnect(struct rfs_pool_link *pooled)
{
    rfs_faulty_disconnect(&from_pooled(pooled)->faulty);
}

/* Of a run of failed dials, only the first and the one that makes the link `failed` are news. */
static bool is_worth_a_report(const struct rfs_peer_link *link, enum rfs_pool_event event)
{
    const struct rfs_health *health = &link->pooled.health;

    if (!link->peer->session.up)
        return false;
    if (event != RFS_LINK_CONNECT_FAILED)
        return true;
    return !link->peer->quiet &&
           (health->attempts == 1 || health->attempts == health->attempt_limit + 1);
}

static void notify(struct rfs_pool_link *pooled, enum rfs_pool_event event,
                   const struct rfs_error *cause)
{
    struct rfs_peer_link *link = from_pooled(pooled);
    struct rfs_peer *peer = link->peer;
    char name[sizeof(peer->name) + 200];

    run_soon(peer);
    rfs_text_format(name, sizeof(name), "link %" PRIu64 " to %s (%s%s%s, %s)", link->id, peer->name,
                    link->faulty.provider->operations->name, is_verbs(link) ? " on " : "",
                    link->rail.device, rfs_address_text(&link->rail.remote).text);
    if (event == RFS_LINK_RECOVERED)
        rfs_log("%s has recovered", name);
    if (!cause)
        return;
    link->last_error = *cause;
    rfs_error_prefix(&link->last_error, "%s%s", name,
                     rfs_health_failed(&pooled->health) ? " has failed" : "");
    if (is_verbs(link) && peer->session.up && peer->verbs_possible) {
        peer->why_no_verbs = link->last_error;
        rfs_error_prefix(&peer->why_no_verbs, "no verbs link works");
    }
    if (is_worth_a_report(link, event))
        rfs_error_report(&link->last_error);
}

static void link_connected(void *owner, uint32_t domain)
{
    struct rfs_peer_link *link = owner;

    rfs_pool_connected(&link->peer->pool, &link->pooled, domain, rfs_now_us());
}

static void link_broken(void *owner, const struct rfs_error *cause)
{
    struct rfs_peer_link *link = owner;

    rfs_pool_broken(&link->peer->pool, &link->pooled, cause, rfs_now_us());
}

/* Congestion slows every link. One slow link says nothing about how soon a ping should return. */
static uint64_t best_latency_us(const struct rfs_peer_link *link)
{
    const struct rfs_pool *pool = &link->peer->pool;
    uint64_t best_us = link->pooled.share.latency_us;

    for (size_t i = 0; i < pool->link_count; i++) {
        if (pool->links[i]->health.phase == RFS_UP && pool->links[i]->share.latency_us)
            best_us = rfs_min(best_us, pool->links[i]->share.latency_us);
    }
    return best_us;
}

static void link_completed(void *owner, struct rfs_wr *wr)
{
    struct rfs_peer_link *link = owner;

    /* No ping queues behind a probe, and probes must not keep a dead connection in favour. */
    if (wr->status == RFS_SUCCESS && wr->local != link->peer->pool.scratch)
        rfs_session_note_traffic(&link->peer->session, best_latency_us(link));
    rfs_pool_completed(&link->peer->pool, &link->pooled, wr, rfs_now_us());
    run_soon(link->peer);
}

static void link_closed(void *owner)
{
    struct rfs_peer_link *link = owner;

    rfs_pool_closed(&link->pooled, rfs_now_us());
    run_soon(link->peer);
}

struct rfs_peer_link *rfs_peer_add_link(struct rfs_peer *peer, struct rfs_provider *provider)
{
    static const struct rfs_link_events events = { link_connected, link_broken, link_completed,
                                                   link_closed };
    struct rfs_network *network = peer->network;
    struct rfs_peer_link *link =
        peer->pool.link_count < RFS_MAX_LINKS ? calloc(1, sizeof(*link)) : NULL;

    if (!link)
        return NULL;
    link->peer = peer;
    link->id = network->next_link_id++;
    link->slot = (uint16_t)peer->pool.link_count;
    link->pooled.standby = provider == &network->tcp;
    rfs_faulty_init(&link->faulty, provider, &events, link);
    rfs_pool_add(&peer->pool, &link->pooled, network->link_attempts,
                 rfs_random(&peer->session.random));
    run_soon(peer);
    return link;
}

static void session_up(struct rfs_session *session, bool resumed)
{
    struct rfs_peer *peer = container_of(session, struct rfs_peer, session);

    if (peer->reported_code)
        rfs_log("%s: connected, through %s", peer->name,
                rfs_address_text(&session->connected_to).text);
    peer->reported_code = 0;
    peer->sessions += !resumed;
    rfs_peer_arrange_links(peer);
    rfs_pool_resume(&peer->pool, resumed, rfs_now_us());
    run_soon(peer);
    peer->events->session_up(peer, resumed);
    peer->events->changed(peer);
}

/* An outage is reported once. Within it, a server's refusal is news; one more lost packet is not.
 */
static void report_outage(struct rfs_peer *peer)
{
    struct rfs_error error = peer->session.last_error;
    bool refused = error.category != RFS_NETWORK && error.code != peer->reported_code;

    if (peer->quiet || (peer->reported_code && !refused))
        return;
    peer->reported_code = error.code;
    rfs_error_prefix(&error, "server %s", peer->name);
    rfs_error_report(&error);
}

static void session_down(struct rfs_session *session, bool was_up)
{
    struct rfs_peer *peer = container_of(session, struct rfs_peer, session);

    report_outage(peer);
    peer->failures += was_up;
    peer->has_path = false;
    rfs_pool_suspend(&peer->pool, rfs_now_us());
    run_soon(peer);
    peer->events->changed(peer);
}

static void notice(struct rfs_session *session, enum rfs_message type, uint64_t id,
                   struct rfs_decoder *body)
{
    struct rfs_peer *peer = container_of(session, struct rfs_peer, session);

    if (type == RFS_NOTICE_OFFER)
        rfs_peer_arrange_links(peer);
    else
        peer->events->notice(peer, type, id, body);
}

static bool receive_fails(struct rfs_session *session)
{
    struct rfs_peer *peer = container_of(session, struct rfs_peer, session);

    for (size_t i = 0; i < peer->pool.link_count; i++) {
        if (rfs_faulty_triggers(&rfs_peer_link_at(peer, i)->faulty, RFS_FAULT_CONTROL_ERROR))
            return true;
    }
    return false;
}

void rfs_peer_start(struct rfs_peer *peer, struct rfs_network *network, const char *name,
                    const union rfs_address *address, const struct rfs_peer_events *events)
{
    static const struct rfs_session_events session_events = { session_up, session_down, notice,
                                                              receive_fails };
    static const struct rfs_pool_actions actions = { start_connect, post, disconnect, notify };

    *peer = (struct rfs_peer){ .network = network, .events = events, .run.fire = run };
    rfs_text_format(peer->name, sizeof(peer->name), "%s", name);
    rfs_pool_init(&peer->pool, &actions, network->memory.scratch);
    rfs_session_start(&peer->session, &network->session, &session_events, address);
}

void rfs_peer_stop(struct rfs_peer *peer)
{
    peer->has_path = false;
    rfs_pool_stop(&peer->pool);
    rfs_session_stop(&peer->session);
    run_soon(peer);
}

bool rfs_peer_stopped(const struct rfs_peer *peer)
{
    return rfs_pool_stopped(&peer->pool);
}

void rfs_peer_finish(struct rfs_peer *peer)
{
    rfs_timer_stop(&peer->run);
    for (size_t i = 0; i < peer->pool.link_count; i++)
        free(rfs_peer_link_at(peer, i));
}

void rfs_peer_submit(struct rfs_peer *peer, struct rfs_transfer *transfer)
{
    rfs_pool_submit(&peer->pool, transfer, rfs_now_us());
    run_soon(peer);
}

void rfs_peer_hurry(struct rfs_peer *peer, struct rfs_transfer *transfer)
{
    rfs_pool_hurry(&peer->pool, transfer);
    run_soon(peer);
}

bool rfs_peer_is_suspect(const struct rfs_peer *peer)
{
    return rfs_pool_is_suspect(&peer->pool, rfs_now_us()) ||
           rfs_session_is_silent(&peer->session, RFS_SUSPICIOUS_US);
}

bool rfs_peer_needs_probing(const struct rfs_peer *peer)
{
    return peer->has_path &&
           (rfs_peer_is_suspect(peer) || rfs_pool_has_silent_link(&peer->pool, rfs_now_us()));
}

void rfs_peer_probe(struct rfs_peer *peer)
{
    rfs_session_watch_closely(&peer->session);
    rfs_pool_probe(&peer->pool);
    run_soon(peer);
}

size_t rfs_peer_inject(struct rfs_peer *peer, const struct rfs_fault *fault)
{
    size_t count = 0;

    for (size_t i = 0; i < peer->pool.link_count; i++) {
        struct rfs_peer_link *link = rfs_peer_link_at(peer, i);

        if (fault->link != RFS_ALL_LINKS && fault->link != link->id)
            continue;
        rfs_faulty_inject(&link->faulty, fault, link->pooled.in_flight == 0);
        count++;
    }
    /* Brings on a ping, so that there is a receive to fail. */
    if (count && fault->kind == RFS_FAULT_CONTROL_ERROR)
        rfs_session_watch_closely(&peer->session);
    return count;
}
