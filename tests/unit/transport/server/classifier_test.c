#include "server/session/connection.h"
#include "tests/unit/addresses.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"
#include "transport/server/classifier.h"

#include <string.h>
#include <unistd.h>

#define SHORT_TIME_US (30 * RFS_MILLISECOND)

static struct rfs_server_config config;
static struct rfs_session_context context;
static struct rfs_sessions sessions;
static struct rfs_classifier classifier;
static bool closed;

static void classified(struct rfs_classifier *unused, int fd, const struct rfs_ticket *ticket)
{
    (void)unused;
    ck_assert_ptr_null(ticket);
    rfs_connection_accept(&sessions.gate, fd);
}

static void disconnected(struct rfs_watch *watch, uint32_t events)
{
    (void)events;
    rfs_watch_stop(test_loop, watch);
    closed = true;
}

static void set_up(void)
{
    union rfs_address address = address_from("127.0.0.1");
    struct rfs_error error;

    scratch_set_up();
    context = (struct rfs_session_context){ .loop = test_loop, .config = &config };
    rfs_sessions_init(&sessions, &context, NULL);
    rfs_classifier_init(&classifier, test_loop, 0, classified);
    rfs_address_set_port(&address, 0);
    ck_assert_int_eq(rfs_classifier_listen(&classifier, &address, &error), 0);
    closed = false;
}

static void tear_down(void)
{
    rfs_classifier_stop(&classifier);
    scratch_tear_down();
}

static void assert_closed_after_saying(const char *words)
{
    union rfs_address address = rfs_socket_local(classifier.sockets[0].acceptor.watch.fd);
    struct rfs_watch watch = { .fd = socket(AF_INET, SOCK_STREAM, 0), .ready = disconnected };
    uint64_t started_us = rfs_now_us();

    ck_assert_int_eq(connect(watch.fd, &address.any, rfs_address_length(&address)), 0);
    ck_assert_int_eq(write(watch.fd, words, strlen(words)), (ssize_t)strlen(words));
    ck_assert_int_eq(rfs_watch_start(test_loop, &watch, EPOLLRDHUP), 0);
    TURN_UNTIL(closed);
    ck_assert_uint_ge(rfs_now_us() - started_us, SHORT_TIME_US);
    ck_assert_uint_eq(classifier.pending_conns.count + sessions.pending_conns.count, 0);
    close(watch.fd);
}

static const char *const unfinished_greetings[] = { "", "RDMAFS", RFS_GREETING_LINK "part" };

START_TEST(an_unfinished_greeting_is_closed_in_time)
{
    ck_assert_uint_eq(classifier.pending_conns.timeout_us, 10 * RFS_SECOND);
    classifier.pending_conns.timeout_us = SHORT_TIME_US;
    assert_closed_after_saying(unfinished_greetings[_i]);
}

START_TEST(an_unfinished_handshake_is_closed_in_time)
{
    ck_assert_uint_eq(sessions.pending_conns.timeout_us, 10 * RFS_SECOND);
    sessions.pending_conns.timeout_us = SHORT_TIME_US;
    assert_closed_after_saying(RFS_GREETING_CONTROL "part");
}

RFS_TESTS(pending_conns)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, an_unfinished_greeting_is_closed_in_time, 0,
                        RFS_COUNT_OF(unfinished_greetings));
    tcase_add_test(tests, an_unfinished_handshake_is_closed_in_time);
}
