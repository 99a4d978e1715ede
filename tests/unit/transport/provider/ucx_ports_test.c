#include "common/address.h"
#include "tests/unit/suites.h"
#include "transport/provider/ucx/ports.h"

#include <sys/socket.h>
#include <unistd.h>

static union rfs_address address;
static struct rfs_ucx_ports before;
static struct rfs_ucx_ports ports;
static struct rfs_error error;

/* On the same port each time. */
static int listen_again(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    ck_assert_int_eq(bind(fd, &address.any, rfs_address_length(&address)), 0);
    ck_assert_int_eq(listen(fd, 1), 0);
    address = rfs_socket_local(fd);
    return fd;
}

/* Keeps the port's number, and the descriptor's. */
static void replace(int fd)
{
    close(fd);
    ck_assert_int_eq(listen_again(), fd);
}

static void find_new_ports(void)
{
    uint16_t mentioned = htons(rfs_address_port(&address));

    ck_assert_int_eq(rfs_ucx_ports_list(&ports, &error), 0);
    rfs_ucx_ports_narrow(&ports, &before, &mentioned, sizeof(mentioned));
}

static bool seals(int fd)
{
    socklen_t instructions = 0;

    ck_assert_int_eq(rfs_ucx_ports_seal(&ports, &error), 0);
    ck_assert_int_eq(getsockopt(fd, SOL_SOCKET, SO_GET_FILTER, NULL, &instructions), 0);
    return instructions > 0;
}

static void set_up(void)
{
    ck_assert_int_eq(rfs_address_resolve("127.0.0.1", 0, &address, 1, &error), 1);
}

static void tear_down(void)
{
    rfs_ucx_ports_forget(&before);
    rfs_ucx_ports_forget(&ports);
}

/* As when a link replaces another, within a UCX_TCP_PORT_RANGE. */
START_TEST(a_port_that_follows_its_like_is_sealed)
{
    int fd = listen_again();

    ck_assert_int_eq(rfs_ucx_ports_list(&before, &error), 0);
    replace(fd);
    find_new_ports();
    ck_assert(seals(fd));
}

START_TEST(an_older_port_is_left_open)
{
    int fd = listen_again();

    ck_assert_int_eq(rfs_ucx_ports_list(&before, &error), 0);
    find_new_ports();
    ck_assert(!seals(fd));
}

RFS_TESTS(ucx_ports)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_port_that_follows_its_like_is_sealed);
    tcase_add_test(tests, an_older_port_is_left_open);
}
