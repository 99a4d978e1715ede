#include "common/event/thread.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { POSTERS = 3, TASKS_EACH = 5000 };

/* Each callback appends its letter to the trace. */
struct actor {
    char letter;
    struct rfs_timer timer;
    struct rfs_task task;
    struct rfs_watch watch;
};

static struct actor actors[3];
static char trace[16];

static void note(const struct actor *actor)
{
    trace[strlen(trace)] = actor->letter;
}

static void fire(struct rfs_timer *timer)
{
    ck_assert_uint_ge(rfs_now_us(), timer->due_us);
    note(container_of(timer, struct actor, timer));
}

static void run(struct rfs_task *task)
{
    note(container_of(task, struct actor, task));
}

static void stop_all_watches(struct rfs_watch *watch, uint32_t events)
{
    ck_assert_uint_eq(events, EPOLLIN);
    note(container_of(watch, struct actor, watch));
    for (size_t i = 0; i < RFS_COUNT_OF(actors); i++)
        rfs_watch_stop(test_loop, &actors[i].watch);
}

static void set_up(void)
{
    scratch_set_up();
    memset(trace, 0, sizeof(trace));
    for (size_t i = 0; i < RFS_COUNT_OF(actors); i++)
        actors[i] = (struct actor){ .letter = (char)('a' + i),
                                    .timer.fire = fire,
                                    .task.run = run,
                                    .watch = { .fd = eventfd(1, 0), .ready = stop_all_watches } };
}

static void tear_down(void)
{
    for (size_t i = 0; i < RFS_COUNT_OF(actors); i++)
        close(actors[i].watch.fd);
    scratch_tear_down();
}

START_TEST(a_turn_runs_descriptors_then_tasks_then_timers)
{
    rfs_timer_soon(test_loop, &actors[2].timer);
    rfs_loop_post(test_loop, &actors[1].task);
    ck_assert_int_eq(rfs_watch_start(test_loop, &actors[0].watch, EPOLLIN), 0);
    rfs_loop_turn(test_loop);
    ck_assert_str_eq(trace, "abc");
}

START_TEST(a_watch_stopped_in_the_same_turn_stays_silent)
{
    for (size_t i = 0; i < RFS_COUNT_OF(actors); i++)
        ck_assert_int_eq(rfs_watch_start(test_loop, &actors[i].watch, EPOLLIN), 0);
    rfs_loop_turn(test_loop);
    ck_assert_uint_eq(strlen(trace), 1);
}

START_TEST(timers_fire_in_order_and_advance_only_to_earlier)
{
    uint64_t now = rfs_now_us();

    rfs_timer_start(test_loop, &actors[0].timer, now + 3600 * RFS_SECOND);
    scratch_settle();
    rfs_timer_start(test_loop, &actors[1].timer, now + 2000);
    rfs_timer_start(test_loop, &actors[2].timer, now + 1000);
    rfs_timer_advance(test_loop, &actors[0].timer, now + 3000);
    rfs_timer_advance(test_loop, &actors[2].timer, now + 4000);
    TURN_UNTIL(trace[2]);
    ck_assert_str_eq(trace, "cba");
}

START_TEST(stopped_timers_stay_silent)
{
    for (size_t i = 0; i < RFS_COUNT_OF(actors); i++)
        rfs_timer_soon(test_loop, &actors[i].timer);
    rfs_timer_stop(&actors[0].timer);
    rfs_timer_start(test_loop, &actors[1].timer, RFS_NEVER);
    rfs_loop_turn(test_loop);
    ck_assert_str_eq(trace, "c");
}

static struct poster {
    pthread_t thread;
    size_t in_order;
    struct numbered_task {
        struct rfs_task task;
        struct poster *poster;
    } tasks[TASKS_EACH];
} posters[POSTERS];
static size_t tasks_run;

static void count_task(struct rfs_task *task)
{
    struct poster *poster = container_of(task, struct numbered_task, task)->poster;

    poster->in_order += task == &poster->tasks[poster->in_order].task;
    tasks_run++;
}

static void *post_tasks(void *argument)
{
    struct poster *poster = argument;

    for (size_t i = 0; i < TASKS_EACH; i++) {
        poster->tasks[i] = (struct numbered_task){ .task.run = count_task, .poster = poster };
        rfs_loop_post(test_loop, &poster->tasks[i].task);
    }
    return NULL;
}

START_TEST(tasks_from_each_thread_all_run_in_order)
{
    for (size_t i = 0; i < POSTERS; i++)
        ck_assert_int_eq(rfs_thread_start(&posters[i].thread, "poster", post_tasks, &posters[i]),
                         0);
    TURN_UNTIL(tasks_run == POSTERS * TASKS_EACH);
    for (size_t i = 0; i < POSTERS; i++) {
        pthread_join(posters[i].thread, NULL);
        ck_assert_uint_eq(posters[i].in_order, TASKS_EACH);
    }
}

RFS_TESTS(loop)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_turn_runs_descriptors_then_tasks_then_timers);
    tcase_add_test(tests, a_watch_stopped_in_the_same_turn_stays_silent);
    tcase_add_test(tests, timers_fire_in_order_and_advance_only_to_earlier);
    tcase_add_test(tests, stopped_timers_stay_silent);
    tcase_add_test(tests, tasks_from_each_thread_all_run_in_order);
}
