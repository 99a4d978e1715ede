/* Pairing on the layouts of real clusters, for each port that the control connection may use. */
#include "common/text.h"
#include "tests/unit/addresses.h"
#include "tests/unit/suites.h"
#include "transport/client/rail_search.h"

#include <string.h>

/* Port N has the address HEAD, first + N * step, TAIL, and the device mlx5_(first_device + N). */
struct group {
    unsigned count;
    const char *head;
    int first;
    int step;
    const char *tail;
    const char *netmask;
    unsigned first_device;
    /* Ports reach each other if they have the same network: this one, plus N if `isolated`. */
    unsigned network;
    bool isolated;
    enum rfs_link_layer link_layer;
};

#define SLASH_16 "255.255.0.0"
#define SLASH_24 "255.255.255.0"
#define SLASH_31 "255.255.255.254"
#define SLASH_64 "[ffff:ffff:ffff:ffff::]"
#define RAILS 100, true, RFS_LAYER_ETHERNET
#define FABRIC 200, false, RFS_LAYER_ETHERNET
#define IB_RAILS 300, true, RFS_LAYER_INFINIBAND
#define FRONT_END 400, false, RFS_LAYER_ETHERNET
#define NOWHERE 500, false, RFS_LAYER_ETHERNET
#define NO_RDMA 600, false, RFS_LAYER_UNKNOWN

static const struct layout {
    const char *name;
    struct group client[2];
    struct group server[2];
    size_t rails;
    size_t unpaired;
    /* Of trials that fail, with this server and with one that says nothing of its ports. */
    enum { NO_TRIAL, NONE_FAILS, NONE_FAILS_IF_TOLD, SOME_FAIL } trials;
    const char *rules;
} layouts[] = {
    { "a subnet for each rail",
      { { 8, "10.0.", 0, 1, ".2", SLASH_24, 0, RAILS } },
      { { 8, "10.0.", 0, 1, ".1", SLASH_24, 0, RAILS } },
      .rails = 8,
      .trials = NO_TRIAL },
    { "/31s from a block for each rail, beside a front end without RDMA",
      { { 8, "10.", 16, 1, ".0.3", SLASH_31, 0, RAILS } },
      { { 8, "10.", 16, 1, ".7.9", SLASH_31, 2, RAILS },
        { 1, "10.0.0.", 1, 0, "", SLASH_24, 0, NO_RDMA } },
      .rails = 8,
      .trials = NONE_FAILS },
    { "/31s from a block for each host, beside a front end with RDMA",
      { { 8, "10.1.2.", 1, 2, "", SLASH_31, 0, RAILS },
        { 1, "10.0.0.", 2, 0, "", SLASH_24, 8, FRONT_END } },
      { { 8, "10.1.9.", 1, 2, "", SLASH_31, 0, RAILS },
        { 1, "10.0.0.", 1, 0, "", SLASH_24, 8, FRONT_END } },
      .rails = 9,
      .trials = NONE_FAILS },
    { "/31s in opposite orders",
      { { 8, "10.1.2.", 1, 2, "", SLASH_31, 0, RAILS } },
      { { 8, "10.1.9.", 15, -2, "", SLASH_31, 0, RAILS } },
      .rails = 8,
      .trials = NONE_FAILS_IF_TOLD },
    { "/31s in opposite orders, on other devices",
      { { 8, "10.1.2.", 1, 2, "", SLASH_31, 0, RAILS } },
      { { 8, "10.1.9.", 15, -2, "", SLASH_31, 3, RAILS } },
      .rails = 8,
      .trials = SOME_FAIL },
    { "/31s beside RDMA ports that lead nowhere",
      { { 8, "10.1.2.", 1, 2, "", SLASH_31, 1, RAILS },
        { 1, "10.0.1.", 2, 0, "", SLASH_24, 0, NOWHERE } },
      { { 8, "10.1.9.", 1, 2, "", SLASH_31, 0, RAILS },
        { 1, "10.9.0.", 1, 0, "", SLASH_24, 8, FRONT_END } },
      .rails = 8,
      .unpaired = 2,
      .trials = SOME_FAIL },
    { "a routed fabric",
      { { 8, "10.1.2.", 1, 2, "", SLASH_31, 0, FABRIC } },
      { { 8, "10.1.9.", 1, 2, "", SLASH_31, 0, FABRIC } },
      .rails = 8,
      .trials = NONE_FAILS },
    { "a routed fabric, to a store with two ports",
      { { 8, "10.1.2.", 1, 2, "", SLASH_31, 0, FABRIC } },
      { { 2, "10.1.9.", 1, 2, "", SLASH_31, 0, FABRIC } },
      .rails = 8,
      .trials = NONE_FAILS },
    { "a store on two of eight rails",
      { { 8, "10.1.2.", 1, 2, "", SLASH_31, 0, RAILS } },
      { { 2, "10.1.9.", 3, -2, "", SLASH_31, 5, RAILS } },
      .rails = 2,
      .unpaired = 6,
      .trials = SOME_FAIL },
    { "a storage subnet beside the rails",
      { { 8, "10.1.2.", 1, 2, "", SLASH_31, 0, RAILS },
        { 2, "10.0.0.", 10, 1, "", SLASH_24, 8, FRONT_END } },
      { { 1, "10.0.0.", 1, 0, "", SLASH_24, 0, FRONT_END } },
      .rails = 2,
      .trials = NO_TRIAL },
    { "one subnet",
      { { 2, "10.0.0.", 20, 1, "", SLASH_24, 0, FABRIC } },
      { { 4, "10.0.0.", 1, 1, "", SLASH_24, 0, FABRIC } },
      .rails = 4,
      .trials = NONE_FAILS },
    { "one subnet over separate rails",
      { { 4, "10.0.2.", 1, 1, "", SLASH_16, 0, IB_RAILS } },
      { { 4, "10.0.1.", 4, -1, "", SLASH_16, 4, IB_RAILS } },
      .rails = 4,
      .trials = SOME_FAIL },
    { "routed IPv6",
      { { 8, "[fd00:", 1, 1, ":2::1]", SLASH_64, 0, RAILS } },
      { { 8, "[fd00:", 1, 1, ":9::1]", SLASH_64, 1, RAILS },
        { 1, "10.0.0.", 1, 0, "", SLASH_24, 0, FRONT_END } },
      .rails = 8,
      .trials = NONE_FAILS },
    { "InfiniBand and RoCE",
      { { 2, "10.1.2.", 1, 2, "", SLASH_31, 0, IB_RAILS },
        { 2, "10.1.3.", 1, 2, "", SLASH_31, 2, RAILS } },
      { { 2, "10.1.9.", 1, 2, "", SLASH_31, 2, IB_RAILS },
        { 2, "10.1.8.", 1, 2, "", SLASH_31, 0, RAILS } },
      .rails = 4,
      .trials = NONE_FAILS_IF_TOLD },
    { "named pairs, and a subnet that is left out",
      { { 2, "10.1.2.", 1, 2, "", SLASH_31, 0, RAILS },
        { 1, "10.0.0.", 2, 0, "", SLASH_24, 8, FRONT_END } },
      { { 2, "10.1.9.", 3, -2, "", SLASH_31, 3, RAILS },
        { 1, "10.0.0.", 1, 0, "", SLASH_24, 8, FRONT_END } },
      .rails = 2,
      .trials = NO_TRIAL,
      .rules = "10.1.2.1=10.1.9.3+10.1.2.2/31=10.1.9.0/31" },
    { "a named prefix with several ports",
      { { 4, "10.1.2.", 1, 2, "", SLASH_31, 0, RAILS } },
      { { 4, "10.1.9.", 7, -2, "", SLASH_31, 4, RAILS } },
      .rails = 4,
      .trials = SOME_FAIL,
      .rules = "10.1.2.0/24=10.1.9.0/24" },
};

static struct rfs_pairing pairing;
static struct rfs_rail_rules rules;
static struct rfs_ports ports;
static struct rfs_offer offer;
static struct rfs_rails rails;
static struct rfs_rails guesses;

static union rfs_address address_in(const struct group *group, unsigned n)
{
    char text[64];

    rfs_text_format(text, sizeof(text), "%s%d%s", group->head, group->first + (int)n * group->step,
                    group->tail);
    return address_from(text);
}

static unsigned network_of(const struct group *groups, const union rfs_address *address)
{
    for (const struct group *group = groups; group < groups + 2; group++) {
        for (unsigned n = 0; n < group->count; n++) {
            union rfs_address own = address_in(group, n);

            if (rfs_address_equal(&own, address))
                return group->network + (group->isolated ? n : 0);
        }
    }
    ck_abort_msg("%s is no port's", rfs_address_text(address).text);
}

static bool connects(const struct layout *layout, const struct rfs_rail *rail)
{
    return network_of(layout->client, &rail->local) == network_of(layout->server, &rail->remote);
}

static void list_group(const struct group *client, const struct group *server, bool told)
{
    for (unsigned n = 0; n < client->count; n++) {
        struct rfs_port port = { .interface = { .address = address_in(client, n),
                                                .netmask = address_from(client->netmask) },
                                 .traits = { client->link_layer, 400000 } };

        rfs_text_format(port.device, sizeof(port.device), "mlx5_%u", client->first_device + n);
        rfs_ports_add(&ports, &port);
    }
    for (unsigned n = 0; n < server->count; n++) {
        struct rfs_offered_address *entry = &offer.addresses[offer.count++];

        *entry = (struct rfs_offered_address){ .address = address_in(server, n),
                                               .verbs = server->link_layer != RFS_LAYER_UNKNOWN };
        if (!told || !entry->verbs)
            continue;
        entry->traits = (struct rfs_port_traits){ server->link_layer, 200000 };
        rfs_text_format(entry->device, sizeof(entry->device), "mlx5_%u", server->first_device + n);
    }
}

/* A server puts the control connection's address first. */
static void start(const struct layout *layout, bool told, size_t control)
{
    struct rfs_offered_address first;
    struct rfs_error error;

    pairing = (struct rfs_pairing){ .has_rules = false };
    ports = (struct rfs_ports){ .count = 0 };
    offer.count = 0;
    for (size_t i = 0; i < 2; i++)
        list_group(&layout->client[i], &layout->server[i], told);
    first = offer.addresses[control];
    memmove(&offer.addresses[1], &offer.addresses[0], control * sizeof(first));
    offer.addresses[0] = first;
    ck_assert_int_eq(rfs_rail_rules_parse(layout->rules, &rules, &error), 0);
    rfs_pairing_update(&pairing, &ports, &offer, &rules);
}

struct tally {
    unsigned trials;
    unsigned wrong;
    size_t rails_before_timeouts;
};

/* Right guesses connect at once, the last first. Wrong ones time out when nothing else happens. */
static struct tally search(const struct layout *layout)
{
    struct tally tally = { .rails_before_timeouts = SIZE_MAX };
    bool broad = false;

    for (rfs_pairing_plan(&pairing, broad, &rails, &guesses); guesses.count;
         rfs_pairing_plan(&pairing, broad, &rails, &guesses)) {
        size_t right = guesses.count;

        while (right > 0 && !connects(layout, &guesses.each[right - 1]))
            right--;
        tally.trials++;
        tally.wrong += !right;
        if (right) {
            rfs_pairing_learn(&pairing, &guesses.each[right - 1], true);
        } else if (broad) {
            tally.rails_before_timeouts = rfs_min(tally.rails_before_timeouts, rails.count);
            for (size_t i = 0; i < guesses.count; i++)
                rfs_pairing_learn(&pairing, &guesses.each[i], false);
        }
        broad |= !right;
    }
    tally.rails_before_timeouts = rfs_min(tally.rails_before_timeouts, rails.count);
    return tally;
}

static void check_layout(const struct layout *layout, bool told, size_t control)
{
    union rfs_address unpaired[2 * RFS_MAX_ADDRESSES];
    struct tally tally;

    start(layout, told, control);
    tally = search(layout);
    ck_assert_msg(rails.count == layout->rails && tally.rails_before_timeouts == rails.count,
                  "%s, control on %zu: %zu rails, %zu without waiting", layout->name, control,
                  rails.count, tally.rails_before_timeouts);
    for (size_t i = 0; i < rails.count; i++) {
        ck_assert_msg(connects(layout, &rails.each[i]), "%s", layout->name);
        ck_assert_uint_eq(rails.each[i].speed_mbps, told ? 200000 : 400000);
    }
    ck_assert_uint_eq(rfs_pairing_unpaired(&pairing, unpaired), layout->unpaired);
    ck_assert_msg((tally.trials == 0) == (layout->trials == NO_TRIAL), "%s", layout->name);
    ck_assert_msg((tally.wrong > 0) == (layout->trials >= (told ? SOME_FAIL : NONE_FAILS_IF_TOLD)),
                  "%s: %u wrong", layout->name, tally.wrong);
}

START_TEST(real_layouts_pair_whichever_port_has_the_control_connection)
{
    const struct layout *layout = &layouts[_i];

    for (size_t control = 0; control < layout->server[0].count + layout->server[1].count;
         control++) {
        check_layout(layout, true, control);
        check_layout(layout, false, control);
    }
}

static const struct layout *named(const char *name)
{
    const struct layout *layout = layouts;

    while (strcmp(layout->name, name) != 0)
        layout++;
    return layout;
}

START_TEST(what_was_learnt_outlasts_a_reordered_offer)
{
    const struct layout *layout = named("/31s beside RDMA ports that lead nowhere");
    struct rfs_offered_address first;

    start(layout, true, 0);
    search(layout);
    first = offer.addresses[0];
    offer.addresses[0] = offer.addresses[5];
    offer.addresses[5] = first;
    ck_assert(!rfs_pairing_update(&pairing, &ports, &offer, &rules));
    rfs_pairing_plan(&pairing, true, &rails, &guesses);
    ck_assert_uint_eq(rails.count, 8);
    ck_assert_uint_eq(guesses.count, 0);

    /* A late failure does not undo a rail: its links report that. */
    rfs_pairing_learn(&pairing, &rails.each[0], false);
    /* The client's spare port comes up at another speed. */
    ports.each[8].traits.speed_mbps = 100000;
    ck_assert(rfs_pairing_update(&pairing, &ports, &offer, &rules));
    rfs_pairing_plan(&pairing, true, &rails, &guesses);
    ck_assert_uint_eq(rails.count, 8);
    ck_assert_uint_eq(guesses.count, 9);
    for (size_t i = 0; i < guesses.count; i++)
        ck_assert_str_eq(guesses.each[i].device, "mlx5_0");
}

START_TEST(ports_share_a_small_store_evenly)
{
    const struct layout *layout = named("a routed fabric, to a store with two ports");
    unsigned on_first = 0;

    start(layout, true, 0);
    search(layout);
    for (size_t i = 0; i < rails.count; i++)
        on_first += rfs_address_equal(&rails.each[i].remote, &offer.addresses[0].address);
    ck_assert_uint_eq(on_first, 4);
}

static enum rfs_mismatch mismatch_now(void)
{
    rfs_pairing_update(&pairing, &ports, &offer, &rules);
    rfs_pairing_plan(&pairing, true, &rails, &guesses);
    ck_assert_uint_eq(rails.count + guesses.count, 0);
    return rfs_pairing_mismatch(&pairing);
}

START_TEST(a_mismatch_is_told_apart)
{
    struct rfs_error error;

    start(named("a subnet for each rail"), true, 0);
    offer.count = 1;
    rfs_rail_rules_parse("10.0.0.2=10.0.0.9", &rules, &error);
    ck_assert_int_eq(mismatch_now(), RFS_NO_RULE_MATCHES);
    rules.count = 0;
    offer.addresses[0].traits.link_layer = RFS_LAYER_INFINIBAND;
    ck_assert_int_eq(mismatch_now(), RFS_LAYERS_DIFFER);
    offer.addresses[0].address = address_from("[fd00::1]");
    ck_assert_int_eq(mismatch_now(), RFS_FAMILIES_DIFFER);
    offer.addresses[0].verbs = false;
    ck_assert_int_eq(mismatch_now(), RFS_NO_VERBS_OFFERED);
}

START_TEST(rounds_end_unless_there_is_no_rail)
{
    uint64_t total_us = 0;

    for (unsigned rounds = 1; rfs_rail_search_backoff_us(rounds, true, false) != RFS_NEVER;
         rounds++) {
        total_us += rfs_rail_search_backoff_us(rounds, true, false);
        ck_assert_uint_lt(total_us, 600 * RFS_SECOND);
    }
    ck_assert_uint_eq(rfs_rail_search_backoff_us(1000, false, true), 300 * RFS_SECOND);
    ck_assert_uint_eq(rfs_rail_search_backoff_us(1000, false, false), 4 * RFS_SECOND);
}

RFS_TESTS(pairing)
{
    tcase_add_loop_test(tests, real_layouts_pair_whichever_port_has_the_control_connection, 0,
                        RFS_COUNT_OF(layouts));
    tcase_add_test(tests, what_was_learnt_outlasts_a_reordered_offer);
    tcase_add_test(tests, ports_share_a_small_store_evenly);
    tcase_add_test(tests, a_mismatch_is_told_apart);
    tcase_add_test(tests, rounds_end_unless_there_is_no_rail);
}
