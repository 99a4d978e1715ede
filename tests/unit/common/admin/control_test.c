#include "common/admin/control.h"
#include "tests/unit/assertions.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static struct rfs_control *control;
static struct rfs_control_call *waiting;
static struct rfs_error error;
static int client;

static void echo(void *context, struct rfs_control_call *call, json_t *request)
{
    ck_assert_ptr_eq(context, &control);
    rfs_control_reply(call, json_pack("{s:O}", "n", json_object_get(request, "n")));
}

static void wait_for_test(void *context, struct rfs_control_call *call, json_t *request)
{
    (void)context;
    (void)request;
    waiting = call;
}

static int create(const char *path, struct rfs_control **out)
{
    static const struct rfs_control_command commands[] = { { "echo", echo },
                                                           { "wait", wait_for_test },
                                                           { 0 } };

    return rfs_control_create(test_loop, path, commands, &control, out, &error);
}

static void set_up(void)
{
    scratch_set_up();
    waiting = NULL;
    ck_assert_int_eq(create("socket", &control), 0);
    client = rfs_control_connect("socket", &error);
    ck_assert_int_ge(client, 0);
}

static void tear_down(void)
{
    close(client);
    if (control)
        rfs_control_destroy(control);
    ck_assert_int_ne(access("socket", F_OK), 0);
    scratch_tear_down();
}

static void say(const char *text)
{
    ck_assert_int_eq(send(client, text, strlen(text), MSG_NOSIGNAL), (ssize_t)strlen(text));
}

static const char *next_line(void)
{
    static char line[512];
    size_t length = 0;

    do {
        TURN_UNTIL(recv(client, &line[length], 1, MSG_DONTWAIT) == 1);
    } while (line[length] != '\n' && ++length < sizeof(line) - 1);
    line[length] = '\0';
    return line;
}

START_TEST(answers_keep_the_order_of_requests)
{
    say("{\"cmd\":\"wait\"}\n{\"cmd\":\"echo\",\"n\":1}\n{\"cmd\":\"ec");
    TURN_UNTIL(waiting);
    say("ho\",\"n\":2}\n");
    shutdown(client, SHUT_WR);
    scratch_settle();
    rfs_control_reply(waiting, json_object());
    ck_assert_str_eq(next_line(), "{\"ok\":true}");
    ck_assert_str_eq(next_line(), "{\"ok\":true,\"n\":1}");
    ck_assert_str_eq(next_line(), "{\"ok\":true,\"n\":2}");
}

START_TEST(bad_requests_are_refused_and_the_connection_lasts)
{
    say("{\"cmd\":\"nonsense\"}\n\xff\n[]\n{\"cmd\":\"echo\",\"n\":1}\n");
    ck_assert_str_eq(next_line(), "{\"ok\":false,\"error\":{\"category\":\"request\",\"message\":"
                                  "\"unknown command 'nonsense'\",\"recoverable\":false}}");
    assert_contains(next_line(), "not JSON");
    assert_contains(next_line(), "must be an object");
    assert_contains(next_line(), "\"ok\":true");
}

START_TEST(an_endless_line_is_refused)
{
    static char endless[64 * RFS_KIB + 1];

    memset(endless, ' ', sizeof(endless) - 1);
    say(endless);
    assert_contains(next_line(), "at most 64 KiB");
}

START_TEST(a_command_learns_that_its_caller_left)
{
    say("{\"cmd\":\"wait\"}\n");
    TURN_UNTIL(waiting);
    ck_assert(!rfs_control_abandoned(waiting));
    shutdown(client, SHUT_RDWR);
    TURN_UNTIL(rfs_control_abandoned(waiting));
    rfs_control_reply(waiting, json_object());
}

START_TEST(no_command_starts_after_a_stop)
{
    char byte;

    rfs_control_stop(control);
    say("{\"cmd\":\"wait\"}\n");
    scratch_settle();
    ck_assert_ptr_null(waiting);
    ck_assert_int_eq(recv(client, &byte, 1, MSG_DONTWAIT), -1);
}

START_TEST(a_command_may_answer_after_the_socket_is_gone)
{
    say("{\"cmd\":\"wait\"}\n");
    TURN_UNTIL(waiting);
    rfs_control_destroy(control);
    control = NULL;
    ck_assert(rfs_control_abandoned(waiting));
    rfs_control_reply(waiting, json_object());
}

START_TEST(only_its_owner_may_connect)
{
    struct stat status;

    ck_assert_int_eq(stat("socket", &status), 0);
    ck_assert_uint_eq(status.st_mode & 0777, 0600);
}

START_TEST(only_a_dead_socket_is_replaced)
{
    struct rfs_control *second;

    assert_failed(create("socket", &second), &error, "in use");
    scratch_write("file", "", 0);
    assert_failed(create("file", &second), &error, "another kind of file");
    ck_assert_int_eq(mknod("dead", S_IFSOCK | 0600, 0), 0);
    ck_assert_int_eq(create("dead", &second), 0);
    rfs_control_destroy(second);
}

RFS_TESTS(control)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, answers_keep_the_order_of_requests);
    tcase_add_test(tests, bad_requests_are_refused_and_the_connection_lasts);
    tcase_add_test(tests, an_endless_line_is_refused);
    tcase_add_test(tests, a_command_learns_that_its_caller_left);
    tcase_add_test(tests, no_command_starts_after_a_stop);
    tcase_add_test(tests, a_command_may_answer_after_the_socket_is_gone);
    tcase_add_test(tests, only_its_owner_may_connect);
    tcase_add_test(tests, only_a_dead_socket_is_replaced);
}
