#include "common/event/workqueue.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

enum { THREADS = 8 };

static pthread_barrier_t together;
static unsigned done_count;

static nlink_t count_threads(void)
{
    struct stat tasks;

    ck_assert_int_eq(stat("/proc/self/task", &tasks), 0);
    return tasks.st_nlink;
}

static void meet(struct rfs_work *work)
{
    (void)work;
    pthread_barrier_wait(&together);
}

static void count_done(struct rfs_work *work)
{
    (void)work;
    done_count++;
}

START_TEST(idle_threads_end_but_for_one_and_start_again)
{
    struct rfs_workqueue *workqueue;
    struct rfs_work works[THREADS];
    nlink_t with_one;

    pthread_barrier_init(&together, NULL, THREADS);
    ck_assert_int_eq(rfs_workqueue_create(test_loop, "test", THREADS, &workqueue), 0);
    rfs_workqueue_set_idle_time(workqueue, RFS_MILLISECOND);
    with_one = count_threads();
    for (unsigned round = 1; round <= 3; round++) {
        for (size_t i = 0; i < THREADS; i++) {
            works[i] = (struct rfs_work){ .run = meet, .done = count_done };
            rfs_workqueue_submit(workqueue, &works[i]);
        }
        TURN_UNTIL(done_count == round * THREADS);
        while (count_threads() > with_one)
            usleep(1000);
        ck_assert_uint_eq(count_threads(), with_one);
    }
    rfs_workqueue_destroy(workqueue);
}

static void do_nothing(struct rfs_work *work)
{
    (void)work;
}

START_TEST(patient_work_comes_back_although_other_work_hangs)
{
    struct rfs_work hung = { .run = meet, .done = count_done, .patient = true };
    struct rfs_work quick[3 * THREADS + 1];
    struct rfs_workqueue *workqueue;
    unsigned before = done_count;

    pthread_barrier_init(&together, NULL, 2);
    ck_assert_int_eq(rfs_workqueue_create(test_loop, "test", THREADS, &workqueue), 0);
    rfs_workqueue_submit(workqueue, &hung);
    for (size_t i = 0; i < RFS_COUNT_OF(quick); i++) {
        quick[i] = (struct rfs_work){ .run = do_nothing, .done = count_done, .patient = true };
        rfs_workqueue_submit(workqueue, &quick[i]);
    }
    if (_i) {
        rfs_work_hurry(&quick[0]);
        rfs_work_hurry(&quick[RFS_COUNT_OF(quick) - 1]);
    }
    TURN_UNTIL(done_count == before + RFS_COUNT_OF(quick));
    meet(NULL);
    rfs_workqueue_destroy(workqueue);
    ck_assert_uint_eq(done_count, before + RFS_COUNT_OF(quick) + 1);
}

/* The pause lets the loop fall asleep first. */
static void meet_and_pause(struct rfs_work *work)
{
    meet(work);
    usleep(5000);
}

START_TEST(quiet_work_is_done_in_some_turn_or_when_the_workqueue_ends)
{
    struct rfs_work early = { .run = do_nothing, .done = count_done, .quiet = true };
    struct rfs_work loud = { .run = do_nothing, .done = count_done };
    struct rfs_work late = { .run = meet_and_pause, .done = count_done, .quiet = true };
    struct rfs_workqueue *workqueue;
    unsigned before = done_count;

    pthread_barrier_init(&together, NULL, 2);
    ck_assert_int_eq(rfs_workqueue_create(test_loop, "test", 1, &workqueue), 0);
    rfs_workqueue_submit(workqueue, &early);
    rfs_workqueue_submit(workqueue, &loud);
    rfs_workqueue_submit(workqueue, &late);
    TURN_UNTIL(done_count == before + 2);
    meet(NULL);
    rfs_workqueue_destroy(workqueue);
    ck_assert_uint_eq(done_count, before + 3);
}

RFS_TESTS(workqueue)
{
    tcase_add_checked_fixture(tests, scratch_set_up, scratch_tear_down);
    tcase_add_test(tests, idle_threads_end_but_for_one_and_start_again);
    tcase_add_test(tests, quiet_work_is_done_in_some_turn_or_when_the_workqueue_ends);
    tcase_add_loop_test(tests, patient_work_comes_back_although_other_work_hangs, 0, 2);
}
