/* Each test runs twice: with whatever engine the machine gives, and with io_uring refused. */
#include "common/event/ring.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

/* More than the ring takes at once. */
enum { REQUESTS = 300, PIECE = 1000 };
enum { BEST_ENGINE, THREADS, ENGINES };

static struct request {
    struct rfs_io io;
    ssize_t result;
} requests[REQUESTS];
static size_t finished;
static struct rfs_ring *ring;

static void done(struct rfs_io *io, ssize_t result)
{
    container_of(io, struct request, io)->result = result;
    finished++;
}

/* With no descriptor to be had, io_uring cannot be set up. */
static void create_ring(int engine)
{
    struct rlimit usual;
    struct rlimit during;
    json_t *stats;
    int result;

    getrlimit(RLIMIT_NOFILE, &usual);
    during = (struct rlimit){ engine == THREADS ? 0 : usual.rlim_cur, usual.rlim_max };
    setrlimit(RLIMIT_NOFILE, &during);
    result = rfs_ring_create(test_loop, &ring);
    setrlimit(RLIMIT_NOFILE, &usual);
    ck_assert_int_eq(result, 0);
    stats = rfs_ring_stats(ring);
    if (engine == THREADS || json_is_string(json_object_get(stats, "reason")))
        ck_assert_str_eq(json_string_value(json_object_get(stats, "engine")), "threads");
    else
        ck_assert_str_eq(json_string_value(json_object_get(stats, "engine")), "io_uring");
    json_decref(stats);
    finished = 0;
}

static void submit(size_t index, int fd, const void *buffer, uint64_t offset)
{
    requests[index].io = (struct rfs_io){
        .fd = fd, .buffer = buffer, .length = PIECE, .offset = offset, .done = done
    };
    rfs_ring_submit(ring, &requests[index].io);
}

START_TEST(what_is_written_reads_back)
{
    static uint8_t written[REQUESTS * PIECE];
    static uint8_t read_back[REQUESTS * PIECE];
    int fd = open("file", O_RDWR | O_CREAT, 0600);

    create_ring(_i);
    for (size_t i = 0; i < sizeof(written); i++)
        written[i] = (uint8_t)rfs_mix(i);
    for (size_t i = 0; i < REQUESTS; i++)
        submit(i, fd, written + i * PIECE, i * PIECE);
    ck_assert_uint_eq(finished, 0);
    rfs_ring_destroy(ring);
    ck_assert_uint_eq(finished, REQUESTS);
    ck_assert_int_eq(requests[REQUESTS - 1].result, PIECE);
    ck_assert_int_eq(read(fd, read_back, sizeof(read_back)), sizeof(read_back));
    ck_assert_mem_eq(read_back, written, sizeof(written));
    close(fd);
}

START_TEST(an_error_is_reported)
{
    static const char buffer[PIECE];
    int fd = open("file", O_RDONLY | O_CREAT, 0600);

    create_ring(_i);
    submit(0, fd, buffer, 0);
    TURN_UNTIL(finished == 1);
    rfs_ring_destroy(ring);
    ck_assert_int_eq(requests[0].result, -EBADF);
    close(fd);
}

RFS_TESTS(ring)
{
    tcase_add_checked_fixture(tests, scratch_set_up, scratch_tear_down);
    tcase_add_loop_test(tests, what_is_written_reads_back, 0, ENGINES);
    tcase_add_loop_test(tests, an_error_is_reported, 0, ENGINES);
}
