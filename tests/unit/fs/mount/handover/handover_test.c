#include "fs/mount/handover/handover.h"
#include "tests/unit/suites.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static const struct rfs_mount_settings settings = { .client.export_path = "m" };

static int receive(const uint8_t *bytes, size_t length, struct rfs_handover_msg *msg)
{
    int ends[2];
    int result;

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    ck_assert_int_eq(write(ends[0], bytes, length), (ssize_t)length);
    result = rfs_handover_msg_receive(ends[1], msg, 0);
    close(ends[0]);
    close(ends[1]);
    return result;
}

/* From a later release that knows versions 1 to 2 and formats 1 to 3, with a field of its own. */
static const uint8_t hello[] = {
    2, 0, 1, 0, 2, 0, 1, 0, 3, 0, 42, 0, 0, 0, 0, 0, 0, 0, 1, 0, 'm', 9
};

START_TEST(later_release_is_understood)
{
    struct rfs_error error;
    struct rfs_handover_msg msg;

    ck_assert_int_eq(receive(hello, sizeof(hello), &msg), 0);
    ck_assert_int_eq(msg.kind, RFS_MSG_HELLO);
    ck_assert_uint_eq(msg.pid, 42);
    ck_assert_int_eq(rfs_handover_msg_check(&msg, &settings, NULL, &error), 0);
}
END_TEST

START_TEST(message_that_is_cut_short_is_refused)
{
    struct rfs_handover_msg msg;

    for (size_t length = 1; length < sizeof(hello) - 1; length++)
        ck_assert_int_eq(receive(hello, length, &msg), -EPROTO);
}
END_TEST

START_TEST(release_that_cannot_carry_on_is_refused)
{
    struct rfs_shared_memory *shared = calloc(1, sizeof(*shared));
    struct rfs_error error;
    struct rfs_handover_msg msg;

    ck_assert_int_eq(receive(hello, sizeof(hello), &msg), 0);
    shared->state_log_format = 3;
    ck_assert_int_eq(rfs_handover_msg_check(&msg, &settings, shared, &error), 0);
    shared->state_log_format = 4;
    ck_assert_int_eq(rfs_handover_msg_check(&msg, &settings, shared, &error), -EPROTO);
    ck_assert_ptr_nonnull(strstr(error.message, "ledger format 4"));
    msg.handover.oldest = RFS_HANDOVER_VERSION + 1;
    ck_assert_int_eq(rfs_handover_msg_check(&msg, &settings, NULL, &error), -EPROTO);
    free(shared);
}
END_TEST

RFS_TESTS(handover)
{
    tcase_add_test(tests, later_release_is_understood);
    tcase_add_test(tests, message_that_is_cut_short_is_refused);
    tcase_add_test(tests, release_that_cannot_carry_on_is_refused);
}
