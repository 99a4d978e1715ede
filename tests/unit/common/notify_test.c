#include "common/notify.h"

#include "common/text.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void set_socket_name(const char *prefix)
{
    char directory[PATH_MAX];
    char name[PATH_MAX];

    ck_assert_ptr_nonnull(getcwd(directory, sizeof(directory)));
    rfs_text_format(name, sizeof(name), "%s%s/notify", prefix, directory);
    setenv("NOTIFY_SOCKET", name, 1);
}

static int listen_as_manager(void)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    size_t length;

    rfs_text_format(address.sun_path, sizeof(address.sun_path), "%s", getenv("NOTIFY_SOCKET"));
    length = offsetof(struct sockaddr_un, sun_path) + strlen(address.sun_path);
    if (address.sun_path[0] == '@')
        address.sun_path[0] = '\0';
    ck_assert_int_eq(bind(fd, (struct sockaddr *)&address, (socklen_t)length), 0);
    return fd;
}

START_TEST(reaches_a_path_and_an_abstract_name)
{
    char message[64] = "";
    int fd;

    set_socket_name(_i ? "@" : "");
    fd = listen_as_manager();
    ck_assert_int_eq(rfs_notify("READY=1\nMAINPID=%d", 42), 0);
    ck_assert_int_gt(recv(fd, message, sizeof(message) - 1, MSG_DONTWAIT), 0);
    ck_assert_str_eq(message, "READY=1\nMAINPID=42");
    close(fd);
}
END_TEST

START_TEST(needs_no_manager_but_reports_a_missing_one)
{
    unsetenv("NOTIFY_SOCKET");
    ck_assert_int_eq(rfs_notify("READY=1"), 0);
    set_socket_name("");
    ck_assert_int_eq(rfs_notify("READY=1"), -ENOENT);
    setenv("NOTIFY_SOCKET", "relative", 1);
    ck_assert_int_eq(rfs_notify("READY=1"), -EAFNOSUPPORT);
}
END_TEST

RFS_TESTS(notify)
{
    tcase_add_checked_fixture(tests, scratch_set_up, scratch_tear_down);
    tcase_add_loop_test(tests, reaches_a_path_and_an_abstract_name, 0, 2);
    tcase_add_test(tests, needs_no_manager_but_reports_a_missing_one);
}
