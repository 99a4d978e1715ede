#include "common/admin/stats.h"
#include "server/backend/disk.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

enum { HEALTHY = 1, HUNG = 2, USERS = 200, RUNNING_EACH = 2, JOBS_EACH = 4 };

struct visit {
    struct rfs_disk_job job;
    dev_t device;
    bool is_detour;
    bool over;
    int result;
};

static struct rfs_disks disks;
static struct rfs_disk_queue queues[USERS];
static atomic_bool hangs;
static atomic_uint held;

static void run_visit(struct rfs_disk_job *job)
{
    struct visit *visit = container_of(job, struct visit, job);

    if (visit->is_detour)
        rfs_disk_begin_detour();
    visit->result = rfs_disk_enter(visit->device, ".");
    if (visit->result == 0 && visit->device == HUNG) {
        held++;
        while (hangs)
            usleep(20 * 1000);
    }
    if (visit->is_detour)
        rfs_disk_end_detour();
}

static void visited(struct rfs_disk_job *job, int refusal)
{
    struct visit *visit = container_of(job, struct visit, job);

    ck_assert(!visit->over);
    visit->over = true;
    if (refusal)
        visit->result = -refusal;
}

static void start_visit(struct visit *visit, size_t user, dev_t device, bool is_detour)
{
    *visit = (struct visit){ { .run = run_visit, .done = visited }, device, is_detour, false, 0 };
    rfs_disk_queue_submit(&queues[user], &visit->job);
}

static int visit_once(size_t user, dev_t device, bool is_detour)
{
    struct visit visit;

    start_visit(&visit, user, device, is_detour);
    TURN_UNTIL(visit.over);
    return visit.result;
}

static uint64_t count_of(const char *name)
{
    json_t *stats = rfs_disks_stats(&disks);
    uint64_t count = rfs_stats_count(stats, name);

    json_decref(stats);
    return count;
}

static void set_up(void)
{
    struct rfs_error error;
    struct rfs_disk *disk;

    scratch_set_up();
    hangs = true;
    ck_assert_int_eq(rfs_disks_init(&disks, test_loop, &error), 0);
    disk = rfs_disk_get(&disks, HEALTHY, ".");
    for (size_t i = 0; i < USERS; i++) {
        queues[i] = (struct rfs_disk_queue){ .max_running = RUNNING_EACH, .max_jobs = JOBS_EACH };
        rfs_disk_queue_open(&queues[i], disk, RFS_LANE_NAMES);
    }
    rfs_disk_put(disk);
}

static void tear_down(void)
{
    for (size_t i = 0; i < USERS; i++)
        rfs_disk_queue_close(&queues[i]);
    rfs_disks_destroy(&disks);
    scratch_tear_down();
}

START_TEST(many_users_of_a_hung_disk_take_nothing_from_a_healthy_one)
{
    static struct visit visits[USERS * JOBS_EACH];

    for (size_t i = 0; i < RFS_COUNT_OF(visits); i++)
        start_visit(&visits[i], i % USERS, HUNG, false);
    for (size_t user = 0; user < USERS; user++)
        ck_assert_int_eq(visit_once(user, HEALTHY, false), 0);
    TURN_UNTIL(held == RFS_LANE_THREADS &&
               count_of("waiting") == RFS_COUNT_OF(visits) - RFS_LANE_THREADS);
    hangs = false;
    for (size_t i = 0; i < RFS_COUNT_OF(visits); i++) {
        TURN_UNTIL(visits[i].over);
        ck_assert_int_eq(visits[i].result, 0);
    }
    ck_assert_uint_eq(held, RFS_COUNT_OF(visits));
}

START_TEST(jobs_that_wait_are_limited_and_can_be_dropped)
{
    struct visit visits[JOBS_EACH];
    size_t dropped = 0;

    for (size_t i = 0; i < JOBS_EACH; i++)
        start_visit(&visits[i], 0, HUNG, false);
    TURN_UNTIL(held == RUNNING_EACH && queues[0].next_branch->waiting_count == 2);
    ck_assert_int_eq(visit_once(0, HUNG, false), -EAGAIN);
    rfs_disk_queue_drop(&queues[0]);
    hangs = false;
    for (size_t i = 0; i < JOBS_EACH; i++) {
        TURN_UNTIL(visits[i].over);
        dropped += visits[i].result == -ECANCELED;
    }
    ck_assert_uint_eq(dropped, JOBS_EACH - RUNNING_EACH);
    ck_assert_uint_eq(held, RUNNING_EACH);
}

START_TEST(a_hung_disk_is_remembered_and_probed_until_it_answers)
{
    struct rfs_disk *disk = rfs_disk_get(&disks, HUNG, ".");
    struct rfs_lane *names = &disk->lanes[RFS_LANE_NAMES];
    struct visit visit;

    names->overdue_us = 50 * RFS_MILLISECOND;
    start_visit(&visit, 0, HUNG, false);
    TURN_UNTIL(names->state == RFS_DISK_HUNG);
    ck_assert_int_eq(disk->lanes[RFS_LANE_DATA].state, RFS_DISK_OK);
    ck_assert_int_eq(visit_once(1, HUNG, true), -EHOSTDOWN);
    hangs = false;
    TURN_UNTIL(names->state == RFS_DISK_SLOW);
    ck_assert_int_eq(visit_once(1, HUNG, true), 0);
    TURN_UNTIL(names->state == RFS_DISK_OK && names->places_taken == 0);
    ck_assert_uint_gt(names->probe_at_us, 0);
    ck_assert_uint_eq(count_of("stalls"), 1);
    rfs_disk_put(disk);
}

static void hang(struct rfs_disk_job *job)
{
    (void)job;
    while (hangs)
        usleep(20 * 1000);
}

START_TEST(faster_ports_get_more_threads_for_data)
{
    static struct visit visits[2 * RFS_LANE_THREADS + 1];
    struct rfs_disk_queue reads = { .max_running = RFS_COUNT_OF(visits) };

    rfs_disks_set_speed(&disks, (uint64_t)400 * 1000);
    rfs_disk_queue_open(&reads, queues[0].lane->disk, RFS_LANE_DATA);
    for (size_t i = 0; i < RFS_COUNT_OF(visits); i++) {
        visits[i].job = (struct rfs_disk_job){ .run = hang, .done = visited };
        rfs_disk_queue_submit(&reads, &visits[i].job);
    }
    ck_assert_uint_eq(count_of("waiting"), 1);
    hangs = false;
    for (size_t i = 0; i < RFS_COUNT_OF(visits); i++)
        TURN_UNTIL(visits[i].over);
    rfs_disk_queue_close(&reads);
}

RFS_TESTS(server_disk)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, many_users_of_a_hung_disk_take_nothing_from_a_healthy_one);
    tcase_add_test(tests, faster_ports_get_more_threads_for_data);
    tcase_add_test(tests, jobs_that_wait_are_limited_and_can_be_dropped);
    tcase_add_test(tests, a_hung_disk_is_remembered_and_probed_until_it_answers);
}
