/* A pool behind a bottleneck, which its links share equally, as TCP connections do. */
#include "tests/unit/suites.h"
#include "transport/multipath/pool.h"

#include <string.h>

enum { LINKS = 4, RAILS = 2, LOADS = 16, THIN = 250000, FAST = 500000000 };

#define TICK_US (2 * RFS_MILLISECOND)
#define LEASE_US (5 * RFS_SECOND)

struct wire {
    struct rfs_pool_link pooled;
    uint64_t connects_us;
    bool unreachable;
    uint64_t delay_us;
    struct rfs_wr *reads[RFS_LINK_DEPTH];
    size_t read_count;
    uint64_t first_received; /* bytes of the first READ */
    uint64_t heard_us;
};

struct load {
    struct rfs_transfer transfer;
    struct rfs_grant grant;
    bool busy;
};

static struct {
    struct rfs_pool pool;
    struct wire wires[LINKS];
    struct load loads[LOADS];
    struct load demand;
    uint64_t now_us;
    uint64_t rate; /* bytes a second */
    uint64_t round_trip_us;
    uint64_t rival_us;
    bool renews;
    bool prefetches;
    uint64_t carried;
    unsigned failures;
} net;

static char buffer[RFS_EXTENT_SIZE];

static struct wire *wire_of(struct rfs_pool_link *link)
{
    return container_of(link, struct wire, pooled);
}

static int start_connect(struct rfs_pool_link *link, struct rfs_error *error)
{
    struct wire *wire = wire_of(link);

    (void)error;
    wire->connects_us = wire->unreachable ? RFS_NEVER : net.now_us + 2 * net.round_trip_us;
    return 0;
}

static int post(struct rfs_pool_link *link, struct rfs_wr *wr)
{
    wire_of(link)->reads[wire_of(link)->read_count++] = wr;
    return 0;
}

static void disconnect(struct rfs_pool_link *link)
{
    (void)link;
}

static void notify(struct rfs_pool_link *link, enum rfs_pool_event event,
                   const struct rfs_error *cause)
{
    (void)link, (void)event;
    net.failures += cause != NULL;
}

static uint64_t heard_us(struct rfs_pool_link *link)
{
    return wire_of(link)->heard_us;
}

static void done(struct rfs_transfer *transfer)
{
    container_of(transfer, struct load, transfer)->busy = false;
}

static void submit(struct load *load, uint32_t blocks)
{
    load->grant.keys.count = 1;
    load->busy = true;
    load->transfer = (struct rfs_transfer){ .buffer = buffer,
                                            .length = sizeof(buffer),
                                            .blocks = blocks,
                                            .grant = &load->grant,
                                            .leased_us = net.now_us - net.round_trip_us,
                                            .expires_us = net.now_us + LEASE_US - net.round_trip_us,
                                            .urgent = load == &net.demand,
                                            .movable = net.rival_us != RFS_NEVER,
                                            .done = done };
    rfs_pool_submit(&net.pool, &load->transfer, net.now_us);
}

static void complete(struct wire *wire, enum rfs_status status)
{
    struct rfs_stripe *stripe = container_of(wire->reads[0], struct rfs_stripe, wr);

    for (size_t i = 1; i < wire->read_count; i++)
        wire->reads[i - 1] = wire->reads[i];
    wire->read_count--;
    wire->first_received = 0;
    stripe->wr.status = status;
    stripe->good = stripe->blocks;
    rfs_pool_completed(&net.pool, &wire->pooled, &stripe->wr, net.now_us);
}

static bool is_receiving(const struct wire *wire)
{
    return wire->read_count && container_of(wire->reads[0], struct rfs_stripe, wr)->posted_us +
                                       net.round_trip_us + wire->delay_us <=
                                   net.now_us;
}

static void advance_wire(struct wire *wire, uint64_t bytes)
{
    if (wire->pooled.health.phase == RFS_CLOSING) {
        while (wire->read_count)
            complete(wire, RFS_WR_FLUSH_ERR);
        rfs_pool_closed(&wire->pooled, net.now_us);
    }
    if (wire->pooled.health.phase == RFS_CONNECTING && net.now_us >= wire->connects_us)
        rfs_pool_connected(&net.pool, &wire->pooled, 0, net.now_us);
    while (bytes && is_receiving(wire)) {
        uint64_t part = rfs_min(bytes, wire->reads[0]->length - wire->first_received);

        bytes -= part;
        net.carried += part;
        wire->heard_us = net.now_us;
        wire->first_received += part;
        if (wire->first_received == wire->reads[0]->length)
            complete(wire, RFS_SUCCESS);
    }
}

static void tick(void)
{
    size_t receiving = 0;

    net.now_us += TICK_US;
    for (size_t i = 0; i < LINKS; i++)
        receiving += is_receiving(&net.wires[i]);
    for (size_t i = 0; i < LINKS; i++)
        advance_wire(&net.wires[i], net.rate * TICK_US / RFS_SECOND / rfs_max(receiving, 1));
    for (size_t i = 0; i < LOADS; i++) {
        if (net.prefetches && !net.loads[i].busy)
            submit(&net.loads[i], UINT32_MAX);
        if (net.renews && net.now_us % RFS_SECOND == 0)
            rfs_pool_renew(&net.pool, &net.loads[i].grant,
                           net.now_us + LEASE_US - net.round_trip_us);
    }
    if (net.renews && net.now_us % RFS_SECOND == 0)
        rfs_pool_renew(&net.pool, &net.demand.grant, net.now_us + LEASE_US - net.round_trip_us);
    rfs_pool_note_round_trip(&net.pool, net.round_trip_us);
    rfs_pool_compare(&net.pool, net.rival_us, net.now_us);
    if (rfs_pool_has_silent_link(&net.pool, net.now_us))
        rfs_pool_probe(&net.pool);
    rfs_pool_run(&net.pool, net.now_us);
}

static uint64_t verified_bytes(void)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < LINKS; i++)
        bytes += net.wires[i].pooled.counters.bytes;
    return bytes;
}

/* Returns the bytes a second that were verified. */
static uint64_t run_for(uint64_t seconds)
{
    uint64_t before = verified_bytes();

    for (uint64_t i = 0; i < seconds * RFS_SECOND / TICK_US; i++)
        tick();
    return (verified_bytes() - before) / seconds;
}

/* Returns how long the transfer took to end, in whatever way. */
static uint64_t demand(uint32_t blocks)
{
    uint64_t started_us = net.now_us;

    submit(&net.demand, blocks);
    while (net.demand.busy && net.now_us - started_us < 200 * RFS_SECOND)
        tick();
    return net.now_us - started_us;
}

static void start(uint64_t rate, uint64_t round_trip_us)
{
    static const struct rfs_pool_actions actions = { start_connect, post, disconnect, notify,
                                                     heard_us };

    memset(&net, 0, sizeof(net));
    net.now_us = 1000 * RFS_SECOND;
    net.rate = rate;
    net.round_trip_us = round_trip_us;
    net.rival_us = RFS_NEVER;
    net.renews = true;
    rfs_pool_init(&net.pool, &actions, buffer);
    for (size_t i = 0; i < LINKS; i++) {
        net.wires[i].pooled.rail = i % RAILS;
        net.wires[i].pooled.fallback = true;
        rfs_pool_add(&net.pool, &net.wires[i].pooled, 3, i + 1);
    }
    rfs_pool_resume(&net.pool, false, net.now_us);
    run_for(3);
    ck_assert(rfs_pool_has_path(&net.pool));
}

static const struct {
    uint64_t rate;
    uint64_t round_trip_us;
    bool renews;
} paths[] = {
    { THIN, 0, true },
    { THIN, 0, false },
    { THIN, RFS_SECOND, true },
    { THIN, RFS_SECOND, false },
    { 40 * THIN, RFS_SECOND, true },
};

START_TEST(a_slow_path_is_filled_and_prefetch_lets_a_reader_pass)
{
    start(paths[_i].rate, paths[_i].round_trip_us);
    net.renews = paths[_i].renews;
    net.pool.cannot_renew = !net.renews;
    net.prefetches = true;
    run_for(40);
    ck_assert_uint_gt(run_for(60), net.rate * (net.renews ? 90 : 50) / 100);
    ck_assert_uint_lt(demand(1), 2 * RFS_SECOND + 3 * net.round_trip_us);
    /* Without renewals, the reader may be sent for a new lease. */
    ck_assert_uint_le(net.demand.transfer.outcome,
                      net.renews ? RFS_TRANSFER_DONE : RFS_TRANSFER_NEEDS_LEASE);
    ck_assert_uint_gt(verified_bytes(), net.carried * (net.renews ? 90 : 50) / 100);
    ck_assert_uint_eq(net.failures, 0);
}

START_TEST(a_path_that_turns_thin_sheds_its_backlog_and_recovers)
{
    start(FAST, 0);
    net.prefetches = true;
    run_for(2);
    ck_assert_uint_gt(net.pool.in_flight_bytes, 16 * RFS_MIB);
    net.rate = THIN;
    ck_assert_uint_lt(demand(1), 10 * RFS_SECOND);
    ck_assert_uint_eq(net.demand.transfer.outcome, RFS_TRANSFER_DONE);
    ck_assert_uint_gt(run_for(30), THIN * 9 / 10);
    net.rate = FAST;
    run_for(1);
    ck_assert_uint_gt(run_for(1), FAST / 10 * 9);
    ck_assert_uint_eq(net.failures, 0);
}

static void delay_rail(unsigned rail, uint64_t delay_us)
{
    for (size_t i = rail; i < LINKS; i += RAILS)
        net.wires[i].delay_us = delay_us;
}

START_TEST(a_fast_path_that_dies_is_noticed_in_a_second)
{
    start(FAST, 0);
    demand(UINT32_MAX);
    delay_rail(0, 100 * RFS_SECOND);
    delay_rail(1, 100 * RFS_SECOND);
    ck_assert_uint_lt(demand(UINT32_MAX), RFS_SECOND + 5 * TICK_US);
}

START_TEST(a_link_that_was_slow_holds_no_stripe_for_long)
{
    start(FAST, 0);
    delay_rail(0, 900 * RFS_MILLISECOND);
    demand(UINT32_MAX);
    run_for(10);
    ck_assert_uint_eq(net.failures, 0);
    delay_rail(0, 100 * RFS_SECOND);
    ck_assert_uint_lt(demand(UINT32_MAX), 3 * RFS_SECOND / 2);
    ck_assert_uint_eq(net.demand.transfer.outcome, RFS_TRANSFER_DONE);
    ck_assert_uint_gt(net.failures, 0);
}

START_TEST(a_thin_spare_hands_its_work_back_until_it_is_fast)
{
    start(THIN, 0);
    net.rival_us = RFS_MILLISECOND;
    ck_assert_uint_lt(demand(UINT32_MAX), RFS_SECOND);
    ck_assert_uint_eq(net.demand.transfer.outcome, RFS_TRANSFER_NO_PATH);
    for (int i = 0; i < 20; i++) {
        run_for(1);
        ck_assert(net.pool.lagging);
    }
    net.rate = FAST;
    run_for(3);
    ck_assert(!net.pool.lagging);
    ck_assert_uint_eq(net.failures, 0);
}

START_TEST(a_slow_server_gives_way_to_one_that_comes_back)
{
    start(FAST, 0);
    delay_rail(0, 900 * RFS_MILLISECOND);
    delay_rail(1, 900 * RFS_MILLISECOND);
    demand(UINT32_MAX);
    delay_rail(0, 100 * RFS_SECOND);
    delay_rail(1, 100 * RFS_SECOND);
    net.rival_us = RFS_MILLISECOND;
    submit(&net.loads[0], 1);
    rfs_pool_run(&net.pool, net.now_us);
    run_for(2);
    ck_assert(!net.loads[0].busy);
}

START_TEST(the_only_path_is_used_soon_after_it_heals)
{
    const struct rfs_error cause = { 0 };
    uint64_t healed_us;

    start(FAST, 0);
    for (size_t i = 0; i < LINKS; i++) {
        net.wires[i].unreachable = true;
        rfs_pool_broken(&net.pool, &net.wires[i].pooled, &cause, net.now_us);
    }
    run_for(30 + (uint64_t)_i);
    net.wires[0].unreachable = false;
    for (healed_us = net.now_us; !rfs_pool_has_path(&net.pool);)
        tick();
    ck_assert_uint_lt(net.now_us - healed_us, 1600 * RFS_MILLISECOND);
}

RFS_TESTS(bottleneck)
{
    tcase_add_loop_test(tests, a_slow_path_is_filled_and_prefetch_lets_a_reader_pass, 0,
                        RFS_COUNT_OF(paths));
    tcase_add_test(tests, a_path_that_turns_thin_sheds_its_backlog_and_recovers);
    tcase_add_test(tests, a_fast_path_that_dies_is_noticed_in_a_second);
    tcase_add_test(tests, a_link_that_was_slow_holds_no_stripe_for_long);
    tcase_add_test(tests, a_thin_spare_hands_its_work_back_until_it_is_fast);
    tcase_add_test(tests, a_slow_server_gives_way_to_one_that_comes_back);
    tcase_add_loop_test(tests, the_only_path_is_used_soon_after_it_heals, 0, 5);
}
