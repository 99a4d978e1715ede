#include "tests/unit/suites.h"
#include "transport/provider/tcp/pollers.h"

#include <sys/socket.h>
#include <unistd.h>

enum { SOCKETS = 100, THREADS = 2 };

static struct echo {
    struct rfs_polled_socket polled;
    int far_end;
    atomic_bool is_endless; /* it always has more to do */
} echoes[SOCKETS];
static size_t stopped_count;

static int echo_byte(struct rfs_polled_socket *polled)
{
    char byte;
    ssize_t length;

    if (container_of(polled, struct echo, polled)->is_endless)
        return RFS_POLL_AGAIN;
    length = recv(polled->fd, &byte, 1, MSG_DONTWAIT);
    if (length > 0)
        length = send(polled->fd, &byte, 1, MSG_NOSIGNAL);
    return length > 0 ? RFS_POLL_AGAIN : rfs_poll_failure(length, EPOLLIN);
}

static void stopped(struct rfs_polled_socket *polled, int result)
{
    ck_assert_int_eq(result, -ECONNRESET);
    close(polled->fd);
    stopped_count++;
}

static void add(struct rfs_pollers *pollers, struct echo *echo)
{
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    echo->polled =
        (struct rfs_polled_socket){ .fd = ends[0], .step = echo_byte, .stopped = stopped };
    echo->far_end = ends[1];
    ck_assert_int_eq(rfs_pollers_add(pollers, &echo->polled, EPOLLOUT), 0);
}

START_TEST(neither_silent_nor_busy_sockets_hold_up_another)
{
    struct rfs_pollers pollers;
    struct rfs_loop *loop;
    char byte = 'x';

    ck_assert_int_eq(rfs_loop_create(&loop), 0);
    rfs_pollers_init(&pollers, loop, "test");
    pollers.max_threads = THREADS;
    for (size_t i = 0; i < SOCKETS; i++) {
        echoes[i].is_endless = i < 2 * THREADS;
        add(&pollers, &echoes[i]);
        ck_assert_uint_eq(pollers.thread_count, rfs_min(i + 1, THREADS));
    }
    ck_assert_int_eq(send(echoes[SOCKETS - 1].far_end, &byte, 1, 0), 1);
    ck_assert_int_eq(recv(echoes[SOCKETS - 1].far_end, &byte, 1, 0), 1);
    for (size_t i = 0; i < SOCKETS; i++) {
        echoes[i].is_endless = false;
        close(echoes[i].far_end);
    }
    while (stopped_count < SOCKETS)
        rfs_loop_turn(loop);
    ck_assert_uint_eq(pollers.thread_count, 0);
    ck_assert_int_eq(close(pollers.epoll_fd), -1);
    rfs_loop_destroy(loop);
}

RFS_TESTS(tcp_pollers)
{
    tcase_add_test(tests, neither_silent_nor_busy_sockets_hold_up_another);
}
