#include "fs/mount/recovery/log_buffer.h"
#include "tests/unit/suites.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int fds[2];
static _Atomic uint64_t head;
static struct rfs_log_buffer buffer;

static void set_up(void)
{
    head = 0;
    for (size_t i = 0; i < RFS_COUNT_OF(fds); i++)
        fds[i] = memfd_create("buffer", MFD_ALLOW_SEALING);
    ck_assert_int_eq(rfs_log_buffer_open(&buffer, fds, &head), 0);
}

static void tear_down(void)
{
    rfs_log_buffer_close(&buffer);
    close(fds[0]);
    close(fds[1]);
}

static struct rfs_encoder start_appending(const char *text, size_t room)
{
    struct rfs_encoder encoder = rfs_log_buffer_reserve(&buffer, room);

    rfs_put_bytes(&encoder, text, strlen(text));
    return encoder;
}

static void append(const char *text, size_t room)
{
    struct rfs_encoder encoder = start_appending(text, room);

    rfs_log_buffer_commit(&buffer, &encoder);
}

/* What a successor would find if the writer were killed now. NULL stands for `lost`. */
static void expect(const char *text)
{
    struct rfs_log_buffer successor;
    struct rfs_decoder found;

    ck_assert_int_eq(rfs_log_buffer_open(&successor, fds, &head), 0);
    found = rfs_log_buffer_read(&successor);
    ck_assert(successor.lost == !text);
    ck_assert_uint_eq(found.left, text ? strlen(text) : 0);
    if (text && found.left)
        ck_assert_mem_eq(found.data, text, found.left);
    rfs_log_buffer_close(&successor);
}

START_TEST(append_counts_once_it_is_committed)
{
    struct rfs_encoder encoder;

    append("one", 8);
    encoder = start_appending("two", RFS_MIB);
    expect("one");
    rfs_log_buffer_commit(&buffer, &encoder);
    expect("onetwo");
}
END_TEST

START_TEST(rewrite_counts_once_it_has_ended)
{
    append("old", 8);
    rfs_log_buffer_begin_rewrite(&buffer);
    append("new", 8);
    expect("old");
    rfs_log_buffer_end_rewrite(&buffer);
    expect("new");
    ck_assert_int_eq(lseek(fds[0], 0, SEEK_END), 0);
}
END_TEST

START_TEST(buffer_that_cannot_grow_is_lost_until_it_is_rewritten)
{
    append("old", 8);
    ck_assert_int_eq(fcntl(fds[0], F_ADD_SEALS, F_SEAL_GROW), 0);
    append("too much", RFS_MIB);
    append("little", 8);
    expect(NULL);
    rfs_log_buffer_begin_rewrite(&buffer);
    append("new", 8);
    rfs_log_buffer_end_rewrite(&buffer);
    expect("new");
}
END_TEST

RFS_TESTS(log_buffer)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, append_counts_once_it_is_committed);
    tcase_add_test(tests, rewrite_counts_once_it_has_ended);
    tcase_add_test(tests, buffer_that_cannot_grow_is_lost_until_it_is_rewritten);
}
