/* What only the verbs provider has to promise. */
#include "tests/contract/client.h"

/* The server listens on the wildcard address, so the kernel hands it this request too. */
START_TEST(a_good_ticket_is_refused_on_another_address)
{
    union rfs_address served = client.server.address;
    struct rfs_ports ports;
    struct rfs_error error;

    ck_assert_int_eq(rfs_verbs_scan(NULL, &ports, &error), 0);
    ck_assert_uint_ge(ports.count, 2);
    client.server.address = ports.each[rfs_ports_find(&ports, served) == 0].interface.address;
    rfs_address_set_port(&client.server.address, rfs_address_port(&served));
    client_start_connect();
    AWAIT(client.seen.connected || client.seen.broken);
    ck_assert(!client.seen.connected);
    ck_assert_uint_eq(server_ask(&client.server).admitted, 0);
    client.server.address = served;
    assert_new_link_works();
}

RFS_TESTS(verbs)
{
    tcase_add_checked_fixture(tests, client_set_up, client_tear_down);
    if (verbs_address())
        tcase_add_test(tests, a_good_ticket_is_refused_on_another_address);
}
