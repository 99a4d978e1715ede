/* The search on a provider of our own, where only ports with the same last byte connect. */
#include "tests/unit/addresses.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"
#include "transport/client/rail_search.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct fake_link {
    struct rfs_link base;
    struct rfs_timer timer;
};

static struct rfs_rail_search search;
static struct rfs_session_settings settings;
static struct rfs_session session;
static struct rfs_ports ports;
static unsigned dials;
static bool no_route;

static void report(struct rfs_timer *timer)
{
    struct fake_link *link = container_of(timer, struct fake_link, timer);

    if (!link->base.silent) {
        link->base.events->connected(link->base.owner, 1);
        return;
    }
    rfs_link_report_closed(&link->base);
    free(link);
}

static int fake_connect(struct rfs_provider *provider, const struct rfs_connect_params *params,
                        struct rfs_link **out, struct rfs_error *error)
{
    const struct rfs_rail *rail = &params->rail;
    struct fake_link *link;

    dials++;
    ck_assert_uint_eq(rfs_ticket_read(&params->ticket).slot % 2, 0);
    if (no_route)
        return rfs_fail(error, RFS_RDMA, ENETUNREACH, "no route");
    link = calloc(1, sizeof(*link));
    rfs_link_init(&link->base, provider, params);
    link->timer.fire = report;
    if ((uint8_t)ntohl(rail->local.v4.sin_addr.s_addr ^ rail->remote.v4.sin_addr.s_addr) == 0)
        rfs_timer_soon(test_loop, &link->timer);
    *out = &link->base;
    return 0;
}

static void fake_disconnect(struct rfs_link *base)
{
    ck_assert(!base->silent);
    base->silent = true;
    rfs_timer_soon(test_loop, &container_of(base, struct fake_link, base)->timer);
}

static void ignore_change(struct rfs_rail_search *changed)
{
    (void)changed;
}

static bool uses_odd_slots(struct rfs_rail_search *asking, uint16_t slot)
{
    (void)asking;
    return slot % 2;
}

static void update(void)
{
    static const struct rfs_provider_operations operations = { .connect = fake_connect,
                                                               .disconnect = fake_disconnect };
    static struct rfs_provider provider = { .operations = &operations };
    static const struct rfs_rail_rules none;

    provider.loop = test_loop;
    rfs_rail_search_update(&search, &provider, &ports, &none);
}

/* Each address is nearest to the wrong partner's. */
static void set_up(void)
{
    static const struct rfs_rail_search_events events = { ignore_change, uses_odd_slots };
    static const char *const ends[][2] = { { "10.1.0.1", "10.2.9.1" }, { "10.2.0.2", "10.1.9.2" } };
    struct rfs_error error;

    scratch_set_up();
    ck_assert_int_eq(rfs_auth_start(&error), 0);
    settings.loop = test_loop;
    session = (struct rfs_session){ .settings = &settings, .offer.count = 2 };
    ports.count = 2;
    dials = 0;
    no_route = false;
    for (size_t i = 0; i < 2; i++) {
        ports.each[i].interface.address = address_from(ends[i][0]);
        ports.each[i].interface.netmask = address_from("255.255.255.254");
        session.offer.addresses[i].address = address_from(ends[i][1]);
        session.offer.addresses[i].verbs = true;
    }
    rfs_rail_search_init(&search, &session, &events);
}

static void stop_trials(void)
{
    rfs_rail_search_pause(&search);
    TURN_UNTIL(rfs_rail_search_idle(&search));
}

static void tear_down(void)
{
    stop_trials();
    scratch_tear_down();
}

START_TEST(silent_guesses_are_overtaken_and_not_repeated)
{
    update();
    ck_assert(search.hopeful && dials == 2 && search.rails.count == 0);
    TURN_UNTIL(!search.searching && rfs_rail_search_idle(&search));
    ck_assert(search.rails.count == 2 && dials == 4 && search.last_failure.code == 0);

    stop_trials();
    update();
    ck_assert(search.rails.count == 2 && dials == 4 && !search.searching);
}

START_TEST(a_lost_session_fails_no_guess)
{
    update();
    rfs_rail_search_pause(&search);
    update();
    ck_assert_uint_eq(dials, 4);
    TURN_UNTIL(!search.searching);
    ck_assert_uint_eq(search.rails.count, 2);
}

START_TEST(without_a_rail_a_new_connection_tries_again)
{
    no_route = true;
    update();
    no_route = false;
    update();
    ck_assert(!search.searching);
    stop_trials();
    update();
    ck_assert(search.searching);
    TURN_UNTIL(search.rails.count == 2);
}

START_TEST(a_port_that_changes_is_tried_again)
{
    struct rfs_error why;

    no_route = true;
    update();
    ck_assert(!search.searching && !search.hopeful && dials == 4);
    rfs_rail_search_explain(&search, &why);
    ck_assert_msg(strstr(why.message, "no route"), "%s", why.message);

    no_route = false;
    session.offer.addresses[1].traits.speed_mbps = 100000;
    update();
    TURN_UNTIL(search.rails.count);
    ck_assert_uint_eq(search.rails.each[0].speed_mbps, 100000);
}

RFS_TESTS(rail_search)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, silent_guesses_are_overtaken_and_not_repeated);
    tcase_add_test(tests, a_lost_session_fails_no_guess);
    tcase_add_test(tests, without_a_rail_a_new_connection_tries_again);
    tcase_add_test(tests, a_port_that_changes_is_tried_again);
}
