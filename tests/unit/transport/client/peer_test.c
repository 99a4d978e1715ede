#include "tests/unit/suites.h"
#include "transport/client/peer.h"

START_TEST(only_data_that_a_ping_could_be_behind_excuses_its_silence)
{
    static struct rfs_peer peer;
    static struct rfs_peer_link links[2];
    uint64_t now = rfs_now_us();
    struct rfs_error error;

    for (size_t i = 0; i < RFS_COUNT_OF(links); i++) {
        const char *host = i ? "127.0.1.1" : "127.0.0.1";

        ck_assert_int_eq(rfs_address_resolve(host, 1, &links[i].rail.remote, 1, &error), 1);
        peer.pool.links[peer.pool.link_count++] = &links[i].pooled;
    }
    peer.session.connected_to = links[0].rail.remote;
    peer.session.own_call.session = &peer.session;
    peer.session.traffic_us = links[0].pooled.answered_us = now - 1;

    peer.pool.heard_us = links[1].pooled.answered_us = now;
    ck_assert(!rfs_peer_traffic_excuses_silence(&peer));
    peer.pool.thin_us = now;
    peer.pool.latency_us = RFS_SECOND;
    ck_assert(rfs_peer_traffic_excuses_silence(&peer));
    peer.pool.thin_us = 0;
    links[0].pooled.answered_us = now;
    ck_assert(rfs_peer_traffic_excuses_silence(&peer));
    /* A card answers probes even for a server that is frozen. */
    peer.pool.heard_us = peer.session.traffic_us;
    ck_assert(!rfs_peer_traffic_excuses_silence(&peer));
}

RFS_TESTS(peer)
{
    tcase_add_test(tests, only_data_that_a_ping_could_be_behind_excuses_its_silence);
}
