/* Which of four relays lag, when one sends slowly and another is on this very node. */
#include "tests/unit/suites.h"
#include "transport/client/peer.h"

enum { RELAYS = 4 };

static void run_peer(struct rfs_timer *timer)
{
    (void)timer;
    ck_abort_msg("the loop never turns");
}

static bool lags_at(uint64_t latency_us)
{
    static struct rfs_network network;
    static struct rfs_peer relays[RELAYS];
    const uint64_t latencies_ms[RELAYS] = { 0, 1, 149, 150 };
    struct rfs_peer *each[RELAYS];

    ck_assert_int_eq(rfs_loop_create(&network.session.loop), 0);
    for (size_t i = 0; i < RELAYS; i++) {
        each[i] = &relays[i];
        relays[i].network = &network;
        relays[i].session.settings = &network.session;
        relays[i].run.fire = run_peer;
        relays[i].has_path = true;
        relays[i].session.upstream.bytes[0] = 1;
        relays[i].pool.carrier_count = 1;
        relays[i].pool.latency_us = i ? latencies_ms[i] * RFS_MILLISECOND : latency_us;
    }
    rfs_peers_compare(each, RELAYS);
    for (size_t i = 1; i < RELAYS; i++)
        ck_assert(!relays[i].pool.lagging);
    rfs_timer_stop(&relays[0].run);
    rfs_loop_destroy(network.session.loop);
    return relays[0].pool.lagging;
}

START_TEST(a_relay_lags_only_beyond_eight_times_the_average_and_over_four_seconds)
{
    const uint64_t limit_us = (8 * 100 + 4200) * RFS_MILLISECOND;

    ck_assert(!lags_at(limit_us));
    ck_assert(lags_at(limit_us + 1));
}

RFS_TESTS(peer_compare)
{
    tcase_add_test(tests, a_relay_lags_only_beyond_eight_times_the_average_and_over_four_seconds);
}
