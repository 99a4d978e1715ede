/* Decides which links a server has, and on which rails. */
#include "transport/client/peer.h"

#include "common/log.h"
#include "transport/client/rails.h"

#include <errno.h>

struct spread {
    struct rfs_peer *peer;
    struct rfs_provider *provider;
    struct rfs_rails rails;
    unsigned loads[RFS_MAX_LINKS / 2];
    unsigned placed;
};

static size_t least_loaded(const struct spread *spread)
{
    size_t min = 0;

    for (size_t i = 1; i < spread->rails.count; i++) {
        if (spread->loads[i] < spread->loads[min])
            min = i;
    }
    return min;
}

/* A link that is up takes its new rail when it next dials. */
static void place(struct spread *spread, struct rfs_peer_link *link, size_t rail)
{
    link->rail = spread->rails.each[rail];
    link->pooled.rail = (unsigned)rail;
    spread->loads[rail]++;
    spread->placed++;
}

/* Links stay on their rails; those whose rail is gone go where there are fewest. */
static void place_existing(struct spread *spread)
{
    struct rfs_peer_link *unplaced[RFS_MAX_LINKS];
    size_t unplaced_count = 0;

    for (size_t i = 0; i < spread->peer->pool.link_count; i++) {
        struct rfs_peer_link *link = rfs_peer_link_at(spread->peer, i);
        size_t rail = rfs_rails_find(&spread->rails, &link->rail);

        if (link->faulty.provider != spread->provider)
            continue;
        if (rail < spread->rails.count)
            place(spread, link, rail);
        else
            unplaced[unplaced_count++] = link;
    }
    for (size_t i = 0; i < unplaced_count; i++)
        place(spread, unplaced[i], least_loaded(spread));
}

static void spread_links(struct spread *spread)
{
    if (spread->rails.count == 0)
        return;
    place_existing(spread);
    while (spread->placed < spread->peer->network->links_each ||
           spread->loads[least_loaded(spread)] == 0) {
        struct rfs_peer_link *link = rfs_peer_add_link(spread->peer, spread->provider);

        if (!link)
            return;
        place(spread, link, least_loaded(spread));
    }
}

static void arrange_verbs(struct rfs_peer *peer)
{
    struct rfs_network *network = peer->network;
    struct spread spread = { .peer = peer };

    peer->verbs_possible = false;
    if (!network->verbs) {
        peer->why_no_verbs = network->why_no_verbs;
        return;
    }
    spread.provider = rfs_verbs_provider(network->verbs);
    rfs_rails_for_verbs(&peer->session.offer, &network->ports, &spread.rails);
    spread_links(&spread);
    peer->verbs_possible = spread.rails.count > 0;
    if (peer->verbs_possible)
        rfs_fail(&peer->why_no_verbs, RFS_RDMA, EAGAIN, "no verbs link has connected yet");
    else
        rfs_fail(&peer->why_no_verbs, RFS_RDMA, ENODEV,
                 "the server offers no verbs that this machine can use: %s",
                 peer->session.offer.why_no_verbs[0] ? peer->session.offer.why_no_verbs
                                                     : "its addresses are of another family");
}

/* A UCX link starts as a TCP connection, and keeps to the interfaces of that. */
static void arrange_ucx(struct rfs_peer *peer)
{
    const struct rfs_offer *offer = &peer->session.offer;
    struct spread spread = { .peer = peer, .provider = rfs_ucx_provider(peer->network->ucx) };

    rfs_fail(&peer->why_no_verbs, RFS_REQUEST, EPROTONOSUPPORT,
             "transport=ucx: the server takes no UCX links: %s",
             offer->why_no_ucx[0] ? offer->why_no_ucx : "upgrade it, and start it with --ucx");
    if (!offer->ucx) {
        if (!peer->quiet)
            rfs_log("%s: %s", peer->name, peer->why_no_verbs.message);
        return;
    }
    rfs_rails_for_tcp(offer, &spread.rails);
    spread_links(&spread);
}

void rfs_peer_arrange_links(struct rfs_peer *peer)
{
    struct spread spread = { .peer = peer, .provider = &peer->network->tcp };

    if (!peer->session.up)
        return;
    if (peer->network->ucx) {
        arrange_ucx(peer);
        return;
    }
    arrange_verbs(peer);
    if (peer->network->transport == RFS_TRANSPORT_VERBS)
        return;
    rfs_rails_for_tcp(&peer->session.offer, &spread.rails);
    spread_links(&spread);
}
