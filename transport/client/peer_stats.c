#include "transport/client/peer.h"

#include "common/text.h"

void rfs_peer_count(const struct rfs_peer *peer, struct rfs_link_counters *totals)
{
    for (size_t i = 0; i < peer->pool.link_count; i++) {
        const struct rfs_link_counters *counters = &peer->pool.links[i]->counters;

        totals->bytes += counters->bytes;
        totals->stripes += counters->stripes;
        totals->reposted += counters->reposted;
        totals->failures += counters->failures;
        totals->recoveries += counters->recoveries;
        totals->fatal_errors += counters->fatal_errors;
        totals->checksum_errors += counters->checksum_errors;
    }
}

static json_t *error_or_null(const struct rfs_error *error)
{
    return error->code ? rfs_error_json(error) : json_null();
}

static json_t *link_stats(const struct rfs_peer_link *link, double share)
{
    static const char *const pairings[] = { NULL, "subnet", "trial", "option" };
    const struct rfs_pool_link *pooled = &link->pooled;
    json_t *stats = json_object();

    rfs_json_set_count(stats, "id", link->id);
    rfs_json_set_text(stats, "server", link->peer->name);
    rfs_json_set_text(stats, "address", rfs_address_text(&link->peer->session.first_address).text);
    rfs_json_set_text(stats, "transport", link->faulty.provider->operations->name);
    rfs_json_set_text(stats, "state", rfs_health_name(&pooled->health));
    rfs_json_set_count(stats, "bytes", pooled->counters.bytes);
    rfs_json_set_count(stats, "rtt_us", pooled->share.latency_us);
    json_object_set_new(stats, "weight", json_real(pooled->share.weight * share));
    rfs_json_set_text(stats, "device", link->rail.device[0] ? link->rail.device : NULL);
    rfs_json_set_text(stats, "local",
                      link->rail.device[0] ? rfs_address_text(&link->rail.local).text : NULL);
    rfs_json_set_text(stats, "remote", rfs_address_text(&link->rail.remote).text);
    rfs_json_set_text(stats, "paired_by", pairings[link->rail.paired]);
    rfs_json_set_count(stats, "speed_mbps", link->rail.speed_mbps);
    rfs_json_set_count(stats, "stripes", pooled->counters.stripes);
    rfs_json_set_count(stats, "reposted", pooled->counters.reposted);
    rfs_json_set_count(stats, "in_flight", pooled->in_flight);
    rfs_json_set_count(stats, "failures", pooled->counters.failures);
    rfs_json_set_count(stats, "recoveries", pooled->counters.recoveries);
    json_object_set_new(stats, "last_error", error_or_null(&link->last_error));
    json_object_set_new(stats, "faults", rfs_faulty_stats(&link->faulty));
    return stats;
}

static bool is_drained(const struct rfs_session *session)
{
    return session->draining && !session->up;
}

/* Whoever reads the stats takes a link that is not up for one that is down. */
static bool is_shown(const struct rfs_pool *pool, const struct rfs_pool_link *link)
{
    return rfs_pool_link_active(pool, link) &&
           (!pool->on_demand || link->health.phase == RFS_UP || link->health.after_fault);
}

void rfs_peer_add_link_stats(struct rfs_peer *peer, double share, json_t *links)
{
    if (is_drained(&peer->session))
        return;
    rfs_pool_weigh(&peer->pool, rfs_now_us());
    for (size_t i = 0; i < peer->pool.link_count; i++) {
        if (is_shown(&peer->pool, peer->pool.links[i]))
            json_array_append_new(links, link_stats(rfs_peer_link_at(peer, i), share));
    }
}

const char *rfs_peer_fallback_reason(const struct rfs_peer *peer)
{
    bool on_tcp = peer->has_path && !peer->on_verbs && !peer->network->ucx;

    return on_tcp ? peer->why_no_verbs.message : NULL;
}

static json_t *unpaired_ports(const struct rfs_peer *peer)
{
    union rfs_address unpaired[2 * RFS_MAX_ADDRESSES];
    size_t count = rfs_pairing_unpaired(&peer->search.pairing, unpaired);
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, rfs_text_json(rfs_address_text(&unpaired[i]).text));
    return list;
}

json_t *rfs_peer_stats(const struct rfs_peer *peer)
{
    const struct rfs_session *session = &peer->session;
    const char *state = peer->sessions ? "recovering" : "connecting";
    const char *automatic = peer->on_verbs ? "verbs" : "tcp";
    const char *transport = peer->network->ucx ? "ucx" : automatic;
    json_t *stats = json_object();

    if (is_drained(session))
        state = "drained";
    rfs_json_set_text(stats, "server", peer->name);
    rfs_json_set_text(stats, "address", rfs_address_text(&session->first_address).text);
    rfs_json_set_text(stats, "state", session->up ? "ok" : state);
    json_object_set_new(stats, "draining", json_boolean(session->draining));
    json_object_set_new(stats, "dormant", json_boolean(session->dormant));
    rfs_json_set_text(
        stats, "control",
        session->up && !session->dormant ? rfs_address_text(&session->connected_to).text : NULL);
    rfs_json_set_text(stats, "transport", peer->has_path ? transport : NULL);
    rfs_json_set_text(stats, "fallback_reason", rfs_peer_fallback_reason(peer));
    rfs_json_set_count(stats, "rtt_us", session->round_trip_us);
    rfs_json_set_count(stats, "speed_mbps", rfs_rails_speed_mbps(&peer->search.rails));
    json_object_set_new(stats, "unpaired", unpaired_ports(peer));
    rfs_json_set_count(stats, "window", peer->pool.window);
    rfs_json_set_count(stats, "failures", peer->failures);
    rfs_json_set_count(stats, "sessions", peer->sessions);
    json_object_set_new(stats, "last_error", error_or_null(&session->last_error));
    return stats;
}
