#include "transport/client/peer.h"

#include "common/log.h"
#include "common/text.h"
#include "transport/client/peer_links.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#define RELAY_RIVAL_FACTOR 2
#define RELAY_RIVAL_MARGIN_US RFS_SECOND

static bool is_relay(const struct rfs_peer *peer)
{
    return rfs_hash_known(&peer->session.upstream);
}

static void announce_transport(struct rfs_peer *peer)
{
    struct rfs_network *network = peer->network;
    bool *logged = peer->on_verbs ? &network->logged_verbs : &network->logged_tcp;

    if (*logged && peer->pool.on_demand)
        return;
    *logged = true;
    if (peer->announced == (peer->on_verbs ? RFS_LOGGED_VERBS : RFS_LOGGED_TCP))
        return;
    peer->announced = peer->on_verbs ? RFS_LOGGED_VERBS : RFS_LOGGED_TCP;
    if (peer->on_verbs)
        rfs_log("%s: reading by RDMA, over verbs", peer->name);
    else if (peer->network->transport == RFS_TRANSPORT_AUTO)
        rfs_log("%s: reading over TCP, because %s", peer->name, peer->why_no_verbs.message);
}

bool rfs_peer_traffic_excuses_silence(const struct rfs_peer *peer)
{
    const struct rfs_session *session = &peer->session;

    if (peer->pool.heard_us <= session->traffic_us)
        return false;
    if (!session->own_call.session || rfs_pool_queueing_us(&peer->pool, rfs_now_us()))
        return true;
    for (size_t i = 0; i < peer->pool.link_count; i++) {
        const struct rfs_peer_link *link = rfs_peer_link_at(peer, i);

        if (link->pooled.answered_us > session->traffic_us &&
            rfs_address_equal(&link->rail.remote, &session->connected_to))
            return true;
    }
    return false;
}

static void run(struct rfs_timer *timer)
{
    struct rfs_peer *peer = container_of(timer, struct rfs_peer, run);
    bool had_path = peer->has_path;

    peer->pool.on_demand = rfs_session_is_on_demand(&peer->session);
    if (peer->arranges_on_demand && peer->pool.demand.present)
        rfs_peer_arrange_links(peer);
    peer->has_path = rfs_pool_has_path(&peer->pool);
    if (peer->has_path && peer->pool.carrier_count) {
        peer->on_verbs = rfs_peer_link_is_verbs(
            container_of(peer->pool.carriers[0], struct rfs_peer_link, pooled));
        announce_transport(peer);
    }
    rfs_pool_note_round_trip(&peer->pool, peer->session.round_trip_us);
    rfs_timer_advance(peer->network->session.loop, timer, rfs_pool_run(&peer->pool, rfs_now_us()));
    /* A READ can also be slow for reasons that delay no ping, so only a thin link counts in full.
     */
    if (rfs_peer_traffic_excuses_silence(peer))
        rfs_session_note_traffic(&peer->session,
                                 rfs_max(rfs_pool_queueing_us(&peer->pool, rfs_now_us()),
                                         rfs_min(peer->pool.latency_us, RFS_SUSPICIOUS_US)));
    if (peer->pool.in_flight_bytes || (peer->pool.on_demand && peer->pool.transfer_count))
        rfs_session_watch_closely(&peer->session);
    if (peer->has_path != had_path)
        peer->events->changed(peer);
}

void rfs_peer_doubt_silent_address(struct rfs_peer *peer)
{
    if (rfs_address_equal(&peer->silent_address, &peer->session.connected_to))
        return;
    for (size_t i = 0; i < peer->pool.link_count; i++) {
        struct rfs_peer_link *link = rfs_peer_link_at(peer, i);

        if (rfs_address_equal(&link->rail.remote, &peer->silent_address))
            rfs_pool_put_on_probation(&peer->pool, &link->pooled);
    }
}

static void session_up(struct rfs_session *session, bool resumed)
{
    struct rfs_peer *peer = container_of(session, struct rfs_peer, session);

    if (peer->reported_code)
        rfs_log_sparingly("%s: connected, through %s", peer->name,
                          rfs_address_text(&session->connected_to).text);
    peer->reported_code = 0;
    peer->pool.may_stop = session->draining;
    peer->sessions += !resumed && !session->woken;
    peer->pool.on_demand = rfs_session_is_on_demand(session);
    peer->pool.least_deadline_us = rfs_session_has_relay(session) ? RFS_RELAY_DEADLINE_US : 0;
    rfs_peer_arrange_links(peer);
    rfs_pool_resume(&peer->pool, resumed, rfs_now_us());
    if (resumed)
        rfs_peer_doubt_silent_address(peer);
    peer->silent_address = (union rfs_address){ 0 };
    rfs_peer_run_soon(peer);
    peer->events->session_up(peer, resumed);
    peer->events->changed(peer);
}

/* An outage is reported once. During it, a new kind of refusal by the server is reported too,
 * but further network errors are not. */
static void report_outage(struct rfs_peer *peer, bool was_dormant)
{
    struct rfs_error error = peer->session.last_error;
    bool refused = error.category != RFS_NETWORK && error.code != peer->reported_code;

    /* A drained server that has come back may still refuse the key or the export. */
    if (peer->session.draining && error.category != RFS_SECURITY && error.category != RFS_REQUEST)
        return;
    if (peer->quiet || (peer->reported_code && !refused))
        return;
    peer->reported_code = error.code;
    /* A relay that is drained and stopped cannot tell the sessions that are dormant. */
    if (was_dormant && error.category == RFS_NETWORK) {
        rfs_log_sparingly("%s (%s) has gone since it was last used: %s", peer->name,
                          rfs_address_text(&peer->session.first_address).text, error.message);
        return;
    }
    rfs_error_prefix(&error, "server %s", peer->name);
    rfs_error_report(&error);
}

static void session_down(struct rfs_session *session, bool was_up)
{
    struct rfs_peer *peer = container_of(session, struct rfs_peer, session);

    report_outage(peer, session->woken && !was_up);
    peer->failures += was_up && !session->draining;
    if (was_up && session->last_error.code == ETIMEDOUT)
        peer->silent_address = session->connected_to;
    peer->has_path = false;
    rfs_rail_search_pause(&peer->search);
    rfs_pool_suspend(&peer->pool, rfs_now_us());
    rfs_peer_run_soon(peer);
    peer->events->changed(peer);
}

static void notice(struct rfs_session *session, enum rfs_message type, uint64_t id,
                   struct rfs_decoder *body)
{
    struct rfs_peer *peer = container_of(session, struct rfs_peer, session);

    peer->pool.may_stop = session->draining;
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

/* The session that follows is another one, so the links are closed as if it had begun. */
static bool go_dormant(struct rfs_session *session)
{
    struct rfs_peer *peer = container_of(session, struct rfs_peer, session);

    if (peer->pool.transfer_count)
        return false;
    rfs_rail_search_pause(&peer->search);
    peer->pool.on_demand = true;
    rfs_pool_resume(&peer->pool, false, rfs_now_us());
    rfs_peer_arrange_links(peer);
    rfs_peer_run_soon(peer);
    return true;
}

void rfs_peer_start(struct rfs_peer *peer, struct rfs_network *network, const char *name,
                    const union rfs_address *address, const struct rfs_peer_events *events)
{
    static const struct rfs_session_events session_events = { session_up, session_down, notice,
                                                              receive_fails, go_dormant };

    *peer = (struct rfs_peer){ .network = network, .events = events, .run.fire = run };
    rfs_text_format(peer->name, sizeof(peer->name), "%s", name);
    rfs_pool_init(&peer->pool, &rfs_peer_link_actions, network->memory.scratch);
    peer->pool.wants_all_links = network->links_each != 0;
    if (++network->peer_count > RFS_FEW_SERVERS)
        network->session.pacer = &network->pacer;
    network->session.stores_on_demand |= network->peer_count > RFS_FEW_STORES;
    rfs_rail_search_init(&peer->search, &peer->session, &rfs_peer_search_events);
    peer->search.has_fallback = network->transport == RFS_TRANSPORT_AUTO;
    rfs_session_start(&peer->session, &network->session, &session_events, address);
}

void rfs_peer_stop(struct rfs_peer *peer)
{
    peer->network->peer_count--;
    peer->has_path = false;
    rfs_rail_search_pause(&peer->search);
    rfs_pool_stop(&peer->pool);
    rfs_session_stop(&peer->session);
    rfs_peer_run_soon(peer);
}

bool rfs_peer_stopped(const struct rfs_peer *peer)
{
    return rfs_pool_stopped(&peer->pool) && rfs_rail_search_idle(&peer->search);
}

void rfs_peer_finish(struct rfs_peer *peer)
{
    assert(peer->pool.in_flight_bytes == 0);
    rfs_timer_stop(&peer->run);
    for (size_t i = 0; i < peer->pool.link_count; i++)
        free(rfs_peer_link_at(peer, i));
}

void rfs_peer_submit(struct rfs_peer *peer, struct rfs_transfer *transfer)
{
    assert(rfs_loop_is_current(peer->network->session.loop));
    rfs_pool_submit(&peer->pool, transfer, rfs_now_us());
    rfs_peer_run_soon(peer);
}

void rfs_peer_hurry(struct rfs_peer *peer, struct rfs_transfer *transfer)
{
    rfs_pool_hurry(&peer->pool, transfer);
    rfs_peer_run_soon(peer);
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
    if (peer->pool.on_demand && !rfs_peer_needs_probing(peer))
        return;
    rfs_session_watch_closely(&peer->session);
    rfs_pool_probe(&peer->pool);
    rfs_peer_run_soon(peer);
}

static bool is_measured(const struct rfs_peer *peer)
{
    return peer->has_path && peer->pool.carrier_count && peer->pool.latency_us;
}

/* A relay is slow for a moment whenever many nodes want its extents at once, and what it hands back
 * costs its origin a second copy. So it is held to a much lower standard. */
static void set_rival(struct rfs_peer *peer, uint64_t rival_us, uint64_t now_us)
{
    if (is_relay(peer) && rival_us != RFS_NEVER)
        rival_us = RELAY_RIVAL_FACTOR * rival_us + RELAY_RIVAL_MARGIN_US;
    rfs_pool_compare(&peer->pool, rival_us, now_us);
    if (peer->pool.lagging || peer->pool.in_flight_bytes ||
        peer->pool.on_demand != rfs_session_is_on_demand(&peer->session))
        rfs_peer_run_soon(peer);
}

/* Among hundreds of servers some have always just been lucky, and among relays one is on this very
 * node. So the best is no standard. */
static void compare_with_average(struct rfs_peer *const *peers, size_t count)
{
    uint64_t now = rfs_now_us();
    uint64_t total_us = 0;
    size_t measured = 0;

    for (size_t i = 0; i < count; i++) {
        if (is_measured(peers[i])) {
            total_us += rfs_pool_latency_us(&peers[i]->pool);
            measured++;
        }
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t others_us = total_us - rfs_pool_latency_us(&peers[i]->pool);

        set_rival(peers[i],
                  measured > 1 && is_measured(peers[i]) ? others_us / (measured - 1) : RFS_NEVER,
                  now);
    }
}

static void compare_with_best(struct rfs_peer *const *peers, size_t count)
{
    const struct rfs_peer *best = NULL;
    uint64_t best_us = RFS_NEVER;
    uint64_t second_us = RFS_NEVER;
    uint64_t now = rfs_now_us();

    for (size_t i = 0; i < count; i++) {
        uint64_t latency_us = peers[i]->has_path && !rfs_peer_is_suspect(peers[i])
                                  ? rfs_pool_latency_us(&peers[i]->pool)
                                  : RFS_NEVER;

        second_us = rfs_min(second_us, rfs_max(latency_us, best_us));
        if (latency_us < best_us) {
            best = peers[i];
            best_us = latency_us;
        }
    }
    for (size_t i = 0; i < count; i++)
        set_rival(peers[i], peers[i] == best ? second_us : best_us, now);
}

void rfs_peers_compare(struct rfs_peer *const *peers, size_t count)
{
    size_t relays = 0;

    for (size_t i = 0; i < count; i++)
        relays += is_relay(peers[i]);
    if (relays > 1 || count > RFS_FEW_STORES)
        compare_with_average(peers, count);
    else
        compare_with_best(peers, count);
}

size_t rfs_peer_inject(struct rfs_peer *peer, const struct rfs_fault *fault)
{
    size_t count = 0;

    assert(rfs_loop_is_current(peer->network->session.loop));
    for (size_t i = 0; i < peer->pool.link_count; i++) {
        struct rfs_peer_link *link = rfs_peer_link_at(peer, i);

        if (fault->link != RFS_ALL_LINKS && fault->link != link->id)
            continue;
        rfs_faulty_inject(&link->faulty, fault, link->pooled.in_flight == 0);
        count++;
    }
    /* Triggers a ping, so that there is a receive for the fault to fail. */
    if (count && fault->kind == RFS_FAULT_CONTROL_ERROR)
        rfs_session_watch_closely(&peer->session);
    return count;
}
