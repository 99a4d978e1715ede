#include "common/text.h"
#include "tests/unit/addresses.h"
#include "tests/unit/suites.h"
#include "transport/client/rail_rules.h"

#include <errno.h>
#include <string.h>

START_TEST(tcp_has_a_rail_for_each_address)
{
    struct rfs_offer offer = { .count = 3 };
    struct rfs_rails rails;

    offer.addresses[0].address = address_from("10.0.0.2");
    offer.addresses[1].address = address_from("10.0.1.2");
    offer.addresses[2].address = address_from("10.0.0.2");
    rfs_rails_for_tcp(&offer, &rails);
    ck_assert_uint_eq(rails.count, 2);
    ck_assert(rfs_address_equal(&rails.each[1].remote, &offer.addresses[1].address));
    ck_assert_uint_eq(rfs_rails_find(&rails, &rails.each[1]), 1);
}

static const struct {
    unsigned rails;
    unsigned remotes;
    uint32_t gbps;
    unsigned links_each;
    uint64_t total_gbps;
} speeds[] = {
    { 8, 8, 400, 4, 3200 }, { 2, 2, 200, 2, 400 }, { 1, 1, 25, 1, 25 },
    { 2, 2, 0, 1, 0 },      { 8, 2, 400, 1, 800 }, { 16, 16, 800, 4, 12800 },
};

START_TEST(links_follow_what_the_ports_can_carry)
{
    struct rfs_rails rails = { .count = 0 };

    for (unsigned i = 0; i < speeds[_i].rails; i++) {
        struct rfs_rail rail = { address_from("10.0.0.1"), address_from("10.0.0.2"),
                                 .speed_mbps = 1000 * speeds[_i].gbps };

        rail.local.v4.sin_addr.s_addr += i;
        rail.remote.v4.sin_addr.s_addr += i % speeds[_i].remotes;
        rfs_text_format(rail.device, sizeof(rail.device), "card%u", i);
        rfs_rails_add(&rails, &rail);
    }
    ck_assert_uint_eq(rfs_rails_links_to_fill(&rails, 0), speeds[_i].links_each);
    ck_assert_uint_eq(rfs_rails_speed_mbps(&rails), 1000 * speeds[_i].total_gbps);
}

static bool matches(const struct rfs_rail_rules *rules, const char *local, const char *remote)
{
    union rfs_address ends[] = { address_from(local), address_from(remote) };

    return rfs_rail_rules_match(rules, &ends[0], &ends[1]);
}

START_TEST(rules_name_addresses_and_prefixes)
{
    struct rfs_rail_rules rules;
    struct rfs_error error;

    ck_assert_int_eq(
        rfs_rail_rules_parse("10.0.0.1=10.8.0.0/13+[fd00::1]=fd01::/64+10.1.1.1=0.0.0.0/0", &rules,
                             &error),
        0);
    ck_assert(matches(&rules, "10.0.0.1", "10.15.255.255"));
    ck_assert(!matches(&rules, "10.0.0.1", "10.16.0.0"));
    ck_assert(!matches(&rules, "10.0.0.0", "10.8.0.1"));
    ck_assert(matches(&rules, "[fd00::1]", "[fd01::5]"));
    ck_assert(!matches(&rules, "[fd00::1]", "[fd01:0:0:1::5]"));
    ck_assert(matches(&rules, "10.1.1.1", "192.0.2.1"));
    ck_assert(!matches(&rules, "10.1.1.1", "[fd01::5]"));
}

static const char *const bad_rules[][2] = {
    { "", "expected LOCAL=REMOTE" },
    { "10.0.0.1", "bad pair '10.0.0.1': expected LOCAL=REMOTE" },
    { "10.0.0.1=10.0.0.2+", "bad pair ''" },
    { "10.0.0.1=10.0.0.2=10.0.0.3", "expected LOCAL=REMOTE" },
    { "mlx5_0=10.0.0.2", "'mlx5_0' is not an IP address" },
    { "10.0.0.1=", "'' is not an IP address" },
    { "10.0.0.1=10.0.0.2:7471", "without a port" },
    { "10.0.0.0/33=10.0.0.2", "'33' is not 0 to 32" },
    { "fd00::/=fd00::2", "'' is not 0 to 128" },
    { "10.0.0.1=fd00::2", "both IPv6" },
};

START_TEST(a_bad_rule_is_named)
{
    struct rfs_rail_rules rules;
    struct rfs_error error;

    ck_assert_int_eq(rfs_rail_rules_parse(bad_rules[_i][0], &rules, &error), -EINVAL);
    ck_assert_msg(strstr(error.message, bad_rules[_i][1]), "%s", error.message);
}

RFS_TESTS(rails)
{
    tcase_add_test(tests, tcp_has_a_rail_for_each_address);
    tcase_add_loop_test(tests, links_follow_what_the_ports_can_carry, 0, RFS_COUNT_OF(speeds));
    tcase_add_test(tests, rules_name_addresses_and_prefixes);
    tcase_add_loop_test(tests, a_bad_rule_is_named, 0, RFS_COUNT_OF(bad_rules));
}
