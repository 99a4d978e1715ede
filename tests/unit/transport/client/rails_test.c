#include "common/text.h"
#include "tests/unit/addresses.h"
#include "tests/unit/suites.h"
#include "transport/client/rails.h"

#include <string.h>

static struct rfs_offer offer;
static struct rfs_ports ports;
static struct rfs_rails rails;

static void set_up(void)
{
    offer.count = 0;
    ports.count = 0;
}

static void add_local(const char *address, const char *device)
{
    struct rfs_port port = { .interface = { address_from(address),
                                            address_from("255.255.255.0") } };

    rfs_text_format(port.device, sizeof(port.device), "%s", device);
    rfs_ports_add(&ports, &port);
}

static void add_remote(const char *address, bool verbs)
{
    offer.addresses[offer.count++] =
        (struct rfs_offered_address){ .address = address_from(address), .verbs = verbs };
}

/* Each rail as DEVICE>REMOTE and a space. */
static const char *rails_text(void)
{
    static char text[256];

    text[0] = '\0';
    for (size_t i = 0; i < rails.count; i++) {
        union rfs_address remote = rails.each[i].remote;

        rfs_address_set_port(&remote, 0);
        rfs_text_format(text + strlen(text), sizeof(text) - strlen(text), "%s>%s ",
                        rails.each[i].device, rfs_address_text(&remote).text);
    }
    return text;
}

static const char *verbs_rails(void)
{
    rfs_rails_for_verbs(&offer, &ports, &rails);
    return rails_text();
}

START_TEST(ports_pair_within_their_subnets)
{
    add_local("10.0.0.1", "a");
    add_local("10.0.1.1", "b");
    add_local("10.0.2.1", "c");
    add_remote("10.0.1.2", true);
    add_remote("10.0.0.2", true);
    add_remote("10.0.2.2", false);
    ck_assert_str_eq(verbs_rails(), "b>10.0.1.2 a>10.0.0.2 ");
}

START_TEST(the_fewest_rails_use_every_port)
{
    add_local("10.0.0.1", "a");
    add_local("10.0.0.2", "b");
    add_remote("10.0.0.7", true);
    ck_assert_str_eq(verbs_rails(), "a>10.0.0.7 b>10.0.0.7 ");
    add_remote("10.0.0.8", true);
    add_remote("10.0.0.9", true);
    ck_assert_str_eq(verbs_rails(), "a>10.0.0.7 b>10.0.0.8 a>10.0.0.9 ");
}

START_TEST(without_a_shared_subnet_any_ports_of_one_family_pair)
{
    add_local("10.0.0.1", "a");
    add_remote("[2001:db8::1]", true);
    ck_assert_str_eq(verbs_rails(), "");
    add_remote("10.9.0.2", true);
    ck_assert_str_eq(verbs_rails(), "a>10.9.0.2 ");
}

START_TEST(one_shared_subnet_hides_no_routed_port)
{
    add_local("10.0.0.1", "a");
    add_local("10.1.0.1", "b");
    add_remote("10.0.0.2", true);
    add_remote("10.2.0.2", true);
    ck_assert_str_eq(verbs_rails(), "a>10.0.0.2 b>10.2.0.2 ");
}

START_TEST(tcp_has_a_rail_for_each_address)
{
    add_remote("10.0.0.2", true);
    add_remote("10.0.1.2", false);
    add_remote("10.0.0.2", false);
    rfs_rails_for_tcp(&offer, &rails);
    ck_assert_str_eq(rails_text(), ">10.0.0.2 >10.0.1.2 ");
    ck_assert_uint_eq(rfs_rails_find(&rails, &rails.each[1]), 1);
}

RFS_TESTS(rails)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, ports_pair_within_their_subnets);
    tcase_add_test(tests, the_fewest_rails_use_every_port);
    tcase_add_test(tests, without_a_shared_subnet_any_ports_of_one_family_pair);
    tcase_add_test(tests, one_shared_subnet_hides_no_routed_port);
    tcase_add_test(tests, tcp_has_a_rail_for_each_address);
}
