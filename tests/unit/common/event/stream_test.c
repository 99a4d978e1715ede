#include "common/event/stream.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

static int ended_with;

static void ended(struct rfs_stream *stream, int code)
{
    (void)stream;
    ended_with = code;
}

START_TEST(a_peer_that_never_reads_cannot_make_output_pile_up)
{
    static const uint8_t message[RFS_MIB];
    struct rfs_stream stream = { .ended = ended };
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    ck_assert_int_eq(rfs_stream_open(&stream, test_loop, ends[0]), 0);
    for (int i = 0; i < 100 && !ended_with; i++) {
        rfs_stream_send(&stream, message, sizeof(message));
        scratch_settle();
    }
    ck_assert_int_eq(ended_with, ENOBUFS);
    close(ends[1]);
}

RFS_TESTS(stream)
{
    tcase_add_checked_fixture(tests, scratch_set_up, scratch_tear_down);
    tcase_add_test(tests, a_peer_that_never_reads_cannot_make_output_pile_up);
}
