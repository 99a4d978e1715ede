/* Reads and writes that overlap in time, and so share their descriptors. */
#include "fs/cache/private.h"
#include "tests/unit/fs/cache/cache_fixture.h"

#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* More requests than may run at once, for two contents in turn. */
enum { CONTENTS = 2, EXTENTS = 64, REQUESTS = CONTENTS * EXTENTS, MAX_DESCRIPTOR = 256 };

static struct rfs_cache_entry *entries[CONTENTS];
static struct rfs_cache_request requests[REQUESTS];
static uint8_t *buffers;
static unsigned unfinished;

static void request_done(struct rfs_cache_request *request)
{
    ck_assert_uint_eq(request->blocks, 1);
    unfinished--;
}

static void set_up(void)
{
    cache_set_up();
    /* Only the first block of each extent is used, so the buffers may overlap. */
    buffers = aligned_alloc(RFS_BLOCK_SIZE, REQUESTS * RFS_BLOCK_SIZE + RFS_EXTENT_SIZE);
    ck_assert_ptr_nonnull(buffers);
    for (unsigned i = 0; i < CONTENTS; i++)
        entries[i] =
            sample_open(&(struct sample){ .version = i, .size = EXTENTS * RFS_EXTENT_SIZE });
    for (size_t i = 0; i < REQUESTS; i++) {
        requests[i] = (struct rfs_cache_request){ .extent = i / CONTENTS,
                                                  .blocks = 1,
                                                  .buffer = buffers + i * RFS_BLOCK_SIZE,
                                                  .done = request_done };
        memset(requests[i].buffer, (int)i + 1, RFS_BLOCK_SIZE);
        rfs_extent_sum(requests[i].buffer, RFS_BLOCK_SIZE, &requests[i].sums);
    }
    cache_settle();
}

static void tear_down(void)
{
    for (unsigned i = 0; i < CONTENTS; i++)
        rfs_cache_close(entries[i]);
    cache_tear_down();
    free(buffers);
}

static unsigned count_descriptors(void)
{
    unsigned count = 0;

    for (int fd = 0; fd < MAX_DESCRIPTOR; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void run_all(bool (*submit)(struct rfs_cache_entry *, struct rfs_cache_request *))
{
    for (unsigned i = 0; i < REQUESTS; i++, unfinished++)
        ck_assert(submit(entries[i % CONTENTS], &requests[i]));
    while (unfinished)
        rfs_loop_turn(cache_loop);
}

START_TEST(overlapping_transfers_keep_contents_apart_and_close_their_files)
{
    unsigned idle = count_descriptors();

    run_all(rfs_cache_write);
    memset(buffers, 0, REQUESTS * RFS_BLOCK_SIZE);
    run_all(rfs_cache_read);
    for (size_t i = 0; i < REQUESTS * RFS_BLOCK_SIZE; i += RFS_DISK_BLOCK)
        ck_assert_uint_eq(buffers[i], i / RFS_BLOCK_SIZE + 1);
    cache_settle();
    ck_assert_uint_eq(count_descriptors(), idle);
}
END_TEST

START_TEST(a_trickle_of_reads_keeps_one_buffer_of_a_burst)
{
    run_all(rfs_cache_write);
    run_all(rfs_cache_read);
    while (cache->reader.spare_count > 1) {
        unfinished = 1;
        ck_assert(rfs_cache_read(entries[0], &requests[0]));
        while (unfinished)
            rfs_loop_turn(cache_loop);
        usleep(10 * 1000);
    }
    while (cache->reader.spare_count)
        rfs_loop_turn(cache_loop);
}
END_TEST

static void refused(struct rfs_cache_request *request)
{
    ck_assert_uint_eq(request->blocks, 0);
    unfinished--;
}

static sem_t gate;

static int wait_at_gate(struct rfs_meta_op *op)
{
    (void)op;
    return sem_wait(&gate);
}

static void passed_gate(struct rfs_meta_op *op)
{
    (void)op;
}

static void time_is_up(struct rfs_timer *timer)
{
    timer->fire = NULL;
}

static uint8_t first_byte_on_disk(uint64_t extent)
{
    int fd = open(cache_files("contents/*.data")->gl_pathv[0], O_RDONLY);
    uint8_t byte;

    ck_assert_int_eq(pread(fd, &byte, 1, (off_t)(extent * RFS_EXTENT_SIZE)), 1);
    close(fd);
    return byte;
}

START_TEST(a_write_to_open_files_does_not_overtake_a_metadata_operation)
{
    struct rfs_meta_op op = { .action = "wait", .run = wait_at_gate, .done = passed_gate };
    struct rfs_timer timer = { .fire = time_is_up };

    ck_assert_int_eq(sem_init(&gate, 0, 0), 0);
    unfinished = 2;
    /* The first write opens the files, and its commit then waits behind the gate. */
    ck_assert(rfs_cache_write(entries[0], &requests[0]));
    rfs_meta_op_submit(&cache->disk, &op, NULL);
    while (cache->writer.commits == 0)
        rfs_loop_turn(cache_loop);
    ck_assert(rfs_cache_write(entries[0], &requests[CONTENTS]));
    rfs_timer_start(cache_loop, &timer, rfs_now_us() + 200 * RFS_MILLISECOND);
    while (timer.fire)
        rfs_loop_turn(cache_loop);
    ck_assert_uint_eq(first_byte_on_disk(1), 0);
    sem_post(&gate);
    while (unfinished)
        rfs_loop_turn(cache_loop);
    ck_assert_uint_eq(first_byte_on_disk(1), CONTENTS + 1);
}
END_TEST

START_TEST(a_write_to_open_files_that_were_removed_stores_nothing)
{
    struct rfs_meta_op op = { .action = "wait", .run = wait_at_gate, .done = passed_gate };

    ck_assert_int_eq(sem_init(&gate, 0, 0), 0);
    unfinished = 1;
    requests[0].done = refused;
    ck_assert(rfs_cache_write(entries[0], &requests[0]));
    rfs_meta_op_submit(&cache->disk, &op, NULL);
    while (cache->writer.commits == 0)
        rfs_loop_turn(cache_loop);
    ck_assert_int_eq(unlink(cache_files("contents/*.data")->gl_pathv[0]), 0);
    sem_post(&gate);
    while (unfinished)
        rfs_loop_turn(cache_loop);
}
END_TEST

RFS_TESTS(cache_transfer)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, overlapping_transfers_keep_contents_apart_and_close_their_files);
    tcase_add_test(tests, a_trickle_of_reads_keeps_one_buffer_of_a_burst);
    tcase_add_test(tests, a_write_to_open_files_does_not_overtake_a_metadata_operation);
    tcase_add_test(tests, a_write_to_open_files_that_were_removed_stores_nothing);
}
