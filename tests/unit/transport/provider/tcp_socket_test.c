#include "tests/unit/suites.h"
#include "transport/provider/tcp/tcp.h"

#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

static int listener;
static int link_fd;

static void set_up(void)
{
    struct sockaddr_in address = { .sin_family = AF_INET,
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    socklen_t length = sizeof(address);

    listener = socket(AF_INET, SOCK_STREAM, 0);
    link_fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(listener, (struct sockaddr *)&address, length), 0);
    ck_assert_int_eq(listen(listener, 1), 0);
    ck_assert_int_eq(getsockname(listener, (struct sockaddr *)&address, &length), 0);
    ck_assert_int_eq(connect(link_fd, (struct sockaddr *)&address, length), 0);
}

static void tear_down(void)
{
    close(link_fd);
    close(listener);
}

static bool choose(const char *name)
{
    return setsockopt(link_fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name)) == 0;
}

static const char *congestion_control(void)
{
    static char name[32];
    socklen_t length = sizeof(name) - 1;

    ck_assert_int_eq(getsockopt(link_fd, IPPROTO_TCP, TCP_CONGESTION, name, &length), 0);
    return name;
}

/* Where the kernel has no BBR, this starts from the default. */
START_TEST(a_short_path_is_not_paced)
{
    choose("bbr");
    rfs_tcp_avoid_pacing(link_fd, RFS_SECOND);
    ck_assert_str_ne(congestion_control(), "bbr");
}

START_TEST(a_long_path_keeps_its_congestion_control)
{
    char before[32];

    choose("bbr");
    memcpy(before, congestion_control(), sizeof(before));
    rfs_tcp_avoid_pacing(link_fd, 0);
    ck_assert_str_eq(congestion_control(), before);
}

START_TEST(any_other_congestion_control_is_kept)
{
    ck_assert(choose("reno"));
    rfs_tcp_avoid_pacing(link_fd, RFS_SECOND);
    ck_assert_str_eq(congestion_control(), "reno");
}

RFS_TESTS(tcp_socket)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_short_path_is_not_paced);
    tcase_add_test(tests, a_long_path_keeps_its_congestion_control);
    tcase_add_test(tests, any_other_congestion_control_is_kept);
}
