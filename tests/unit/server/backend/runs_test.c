#include "server/backend/names.h"
#include "server/backend/runs.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <fcntl.h>
#include <unistd.h>

static struct rfs_disks disks;
static struct rfs_runs *runs;
static int file;
static struct rfs_run_read reads[128];
static size_t read_count;
static struct rfs_run_read *started[RFS_COUNT_OF(reads)];
static size_t started_count;
static size_t ended_count;

static void set_up(void)
{
    struct rfs_error error;
    struct rfs_disk *disk;
    struct rfs_hash version;
    struct stat status;

    scratch_set_up();
    read_count = started_count = ended_count = 0;
    file = open("weights", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    ck_assert_int_eq(fstat(file, &status), 0);
    ck_assert_int_eq(rfs_disks_init(&disks, test_loop, &error), 0);
    version = rfs_version_of(&status);
    disk = rfs_disk_get(&disks, status.st_dev, ".");
    runs = rfs_runs_create(disk, file, &version);
    rfs_disk_put(disk);
}

static void end_all(void)
{
    while (ended_count < started_count)
        rfs_runs_end(started[ended_count++]);
    ck_assert_uint_eq(ended_count, read_count);
}

static void tear_down(void)
{
    end_all();
    rfs_runs_close(runs);
    rfs_disks_destroy(&disks);
    ck_assert_int_eq(close(file), 0);
    scratch_tear_down();
}

static void note_start(struct rfs_run_read *read)
{
    started[started_count++] = read;
}

static struct rfs_run_read *add(uint64_t extent)
{
    struct rfs_run_read *read = &reads[read_count++];

    *read = (struct rfs_run_read){ .extent = extent, .start = note_start };
    rfs_runs_add(runs, read);
    return read;
}

START_TEST(neighbours_are_read_one_at_a_time_and_in_order)
{
    static const uint64_t asked[] = { 0, 3, 1, 5, 2, 4 };

    for (size_t i = 0; i < RFS_COUNT_OF(asked); i++)
        add(asked[i]);
    ck_assert_uint_eq(started_count, 1);
    end_all();
    for (size_t i = 0; i < RFS_COUNT_OF(asked); i++)
        ck_assert(started[i]->extent == i && started[i]->first == i);
}

START_TEST(a_short_gap_is_read_through_and_a_late_extent_moves_no_run)
{
    const struct rfs_run_read *first = add(10);
    const struct rfs_run_read *beyond = add(11 + RFS_RUN_GAP);
    const struct rfs_run_read *late;

    end_all();
    ck_assert(first->first == 10 && beyond->run == first->run && beyond->first == 11);
    late = add(12);
    ck_assert(late->run == first->run && late->first == 12);
    end_all();
    ck_assert_uint_eq(add(12 + RFS_RUN_GAP)->first, 12 + RFS_RUN_GAP);
}

START_TEST(distant_readers_get_a_run_and_a_descriptor_each)
{
    const struct rfs_run_read *one = add(0);
    const struct rfs_run_read *other = add(1000);

    ck_assert(add(1)->run == one->run && add(1001)->run == other->run);
    ck_assert_uint_eq(started_count, 2);
    ck_assert_int_eq(rfs_run_descriptor(one), file);
    ck_assert(rfs_run_descriptor(other) >= 0 && rfs_run_descriptor(other) != file);
}

START_TEST(a_file_that_has_changed_is_not_read_through_a_new_descriptor)
{
    add(0);
    ck_assert_int_eq(write(file, "new", 3), 3);
    ck_assert_int_eq(rfs_run_descriptor(add(1000)), file);
}

START_TEST(readers_beyond_the_runs_wait_their_turn)
{
    for (uint64_t place = 3 * RFS_MAX_RUNS; place > 0; place--)
        add(1000 * place);
    ck_assert_uint_eq(started_count, RFS_MAX_RUNS);
    end_all();
    for (size_t i = 0; i < read_count; i++)
        ck_assert(started[i] == &reads[i] && started[i]->first == started[i]->extent);
}

/* Every run is busy, so the read waits in the first, whose reader is at extent 0. */
static struct rfs_run_read *add_distant_read_to_first_run(void)
{
    for (uint64_t place = 0; place < RFS_MAX_RUNS; place++)
        add(1000 * place);
    ck_assert(add(100000)->run == reads[0].run);
    return &reads[read_count - 1];
}

START_TEST(a_distant_read_that_waits_draws_no_other_reader_into_its_run)
{
    const struct rfs_run_read *distant = add_distant_read_to_first_run();

    ck_assert(add(1001)->run == reads[1].run);
    ck_assert(add(100001)->run == distant->run);
}

START_TEST(a_reader_that_keeps_its_run_busy_starves_no_other)
{
    const struct rfs_run_read *distant = add_distant_read_to_first_run();

    for (uint64_t extent = 1; extent <= 2 * (uint64_t)RFS_RUN_PASSES; extent++)
        add(extent);
    end_all();
    ck_assert(started[RFS_MAX_RUNS + RFS_RUN_PASSES] == distant);
}

RFS_TESTS(server_runs)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, neighbours_are_read_one_at_a_time_and_in_order);
    tcase_add_test(tests, a_short_gap_is_read_through_and_a_late_extent_moves_no_run);
    tcase_add_test(tests, distant_readers_get_a_run_and_a_descriptor_each);
    tcase_add_test(tests, a_file_that_has_changed_is_not_read_through_a_new_descriptor);
    tcase_add_test(tests, readers_beyond_the_runs_wait_their_turn);
    tcase_add_test(tests, a_distant_read_that_waits_draws_no_other_reader_into_its_run);
    tcase_add_test(tests, a_reader_that_keeps_its_run_busy_starves_no_other);
}
