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

START_TEST(a_link_on_demand_is_shown_as_down_only_after_a_fault)
{
    static const struct rfs_provider_operations operations = { .name = "tcp" };
    static const struct rfs_link_events events;
    struct rfs_provider provider = { .operations = &operations };
    json_t *shown = json_array();

    add_a_link_on_each_of_two_rails();
    for (size_t i = 0; i < RFS_COUNT_OF(links); i++) {
        links[i].peer = &peer;
        rfs_faulty_init(&links[i].faulty, &provider, &events, &links[i]);
    }
    peer.pool.on_demand = true;
    links[0].pooled.health.phase = RFS_CONNECTING;
    links[1].pooled.health.phase = RFS_CLOSING;
    rfs_peer_add_link_stats(&peer, 1, shown);
    ck_assert_uint_eq(json_array_size(shown), 0);
    links[0].pooled.health.after_fault = true;
    rfs_peer_add_link_stats(&peer, 1, shown);
    ck_assert_uint_eq(json_array_size(shown), 1);
    json_decref(shown);
}

static void never_fire(struct rfs_timer *timer)
{
    (void)timer;
    ck_abort();
}

START_TEST(servers_that_are_read_from_take_the_rails_in_turn)
{
    static struct rfs_network network;
    static struct rfs_peer peers[2];

    add_a_link_on_each_of_two_rails();
    ck_assert_int_eq(rfs_loop_create(&network.session.loop), 0);
    rfs_tcp_client_init(&network.tcp, network.session.loop, &network.memory, 0);
    for (size_t i = 0; i < RFS_COUNT_OF(peers); i++) {
        struct rfs_peer *each = &peers[i];

        each->network = &network;
        each->run.fire = never_fire;
        each->session.up = each->pool.on_demand = true;
        each->session.offer.count = RFS_COUNT_OF(links);
        for (size_t rail = 0; rail < RFS_COUNT_OF(links); rail++)
            each->session.offer.addresses[rail].address = links[rail].rail.remote;
        rfs_peer_arrange_links(each);
        ck_assert_uint_eq(each->pool.link_count, 0);
        rfs_pool_expect_transfer(&each->pool, rfs_now_us());
        rfs_peer_arrange_links(each);
        ck_assert_uint_eq(each->pool.link_count, RFS_COUNT_OF(links));
        rfs_peer_finish(each);
    }
    ck_assert_uint_eq(peers[1].pool.turn_of_rails, peers[0].pool.turn_of_rails + 1);
    rfs_loop_destroy(network.session.loop);
}

RFS_TESTS(peer)
{
    tcase_add_test(tests, links_to_a_silent_address_carry_nothing_once_the_session_has_moved);
    tcase_add_test(tests, only_data_that_a_ping_could_be_behind_excuses_its_silence);
    tcase_add_test(tests, a_link_on_demand_is_shown_as_down_only_after_a_fault);
    tcase_add_test(tests, servers_that_are_read_from_take_the_rails_in_turn);
}
