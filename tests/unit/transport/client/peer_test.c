#include "tests/unit/suites.h"
#include "transport/client/peer.h"

static struct rfs_peer peer;
static struct rfs_peer_link links[2];

static void add_a_link_on_each_of_two_rails(void)
{
    struct rfs_error error;

    for (size_t i = 0; i < RFS_COUNT_OF(links); i++) {
        const char *host = i ? "127.0.1.1" : "127.0.0.1";

        ck_assert_int_eq(rfs_address_resolve(host, 1, &links[i].rail.remote, 1, &error), 1);
        peer.pool.links[peer.pool.link_count++] = &links[i].pooled;
    }
}

START_TEST(links_to_a_silent_address_carry_nothing_once_the_session_has_moved)
{
    add_a_link_on_each_of_two_rails();
    links[0].pooled.health.phase = links[1].pooled.health.phase = RFS_UP;
    peer.silent_address = peer.session.connected_to = links[0].rail.remote;
    rfs_peer_doubt_silent_address(&peer);
    ck_assert(!links[0].pooled.on_probation);

    peer.session.connected_to = links[1].rail.remote;
    rfs_peer_doubt_silent_address(&peer);
    ck_assert_uint_eq(peer.pool.carrier_count, 1);
    ck_assert_ptr_eq(peer.pool.carriers[0], &links[1].pooled);
}

START_TEST(only_data_that_a_ping_could_be_behind_excuses_its_silence)
{
    uint64_t now = rfs_now_us();

    add_a_link_on_each_of_two_rails();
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
    tcase_add_test(tests, links_to_a_silent_address_carry_nothing_once_the_session_has_moved);
    tcase_add_test(tests, only_data_that_a_ping_could_be_behind_excuses_its_silence);
}
