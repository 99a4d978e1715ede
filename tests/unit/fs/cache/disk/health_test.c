/* What counts as a stalled disk. */
#include "fs/cache/disk/health.h"
#include "tests/unit/suites.h"

#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

/* Longer than a read may wait for the disk. */
#define LONG_US (600 * RFS_MILLISECOND)

static struct rfs_loop *loop;
static struct rfs_workqueue *threads;
static struct rfs_disk_health health;
static struct rfs_work work;
static struct rfs_disk_call call;
static atomic_bool released;

static void wait_for_processor(struct rfs_work *unused)
{
    (void)unused;
    while (!released)
        sched_yield();
}

static void wait_for_disk(struct rfs_work *unused)
{
    (void)unused;
    while (!released)
        usleep(20 * RFS_MILLISECOND);
}

static void read_done(struct rfs_work *unused)
{
    (void)unused;
    rfs_disk_call_end(&health, &call);
}

static void begin_read(void (*run)(struct rfs_work *work))
{
    ck_assert_int_eq(rfs_loop_create(&loop), 0);
    ck_assert_int_eq(rfs_workqueue_create(loop, "reader", 1, &threads), 0);
    rfs_disk_health_init(&health, loop, "/cache", NULL);
    released = false;
    work = (struct rfs_work){ .run = run, .done = read_done };
    call = (struct rfs_disk_call){ .kind = RFS_DISK_READ, .work = &work };
    rfs_disk_call_begin(&health, &call);
    rfs_workqueue_submit(threads, &work);
}

static void end_read(void)
{
    released = true;
    rfs_workqueue_destroy(threads);
    rfs_disk_health_finish(&health);
    rfs_loop_destroy(loop);
}

START_TEST(a_thread_without_a_processor_is_no_stall)
{
    uint64_t until_us = rfs_now_us() + LONG_US;

    begin_read(wait_for_processor);
    while (rfs_now_us() < until_us)
        rfs_loop_turn(loop);
    end_read();
    ck_assert_uint_eq(health.stalls, 0);
}
END_TEST

START_TEST(a_pause_of_the_process_is_no_stall_but_a_sleeping_thread_is)
{
    begin_read(wait_for_disk);
    usleep(LONG_US);
    rfs_loop_turn(loop);
    ck_assert(!rfs_disk_is_stalled(&health));
    while (!rfs_disk_is_stalled(&health))
        rfs_loop_turn(loop);
    end_read();
}
END_TEST

RFS_TESTS(cache_health)
{
    tcase_add_test(tests, a_thread_without_a_processor_is_no_stall);
    tcase_add_test(tests, a_pause_of_the_process_is_no_stall_but_a_sleeping_thread_is);
}
