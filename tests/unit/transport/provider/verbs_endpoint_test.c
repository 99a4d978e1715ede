#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"
#include "transport/provider/verbs/device.h"

#include <semaphore.h>

enum { HUNG_LINKS = 3 * RFS_STEPS_A_DEVICE };

static sem_t answers;
static unsigned done_count;

static int wait_for_the_card(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    (void)endpoint;
    (void)error;
    return sem_wait(&answers);
}

static int succeed(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    (void)endpoint;
    (void)error;
    return 0;
}

static void count_done(struct rfs_endpoint *endpoint)
{
    (void)endpoint;
    done_count++;
}

START_TEST(a_card_that_hangs_leaves_threads_for_another)
{
    struct rfs_verbs verbs = { 0 };
    struct rfs_domain hung = { 0 };
    struct rfs_domain sound = { 0 };
    struct rfs_endpoint endpoints[HUNG_LINKS + 1];

    sem_init(&answers, 0, 0);
    rfs_list_init(&hung.waiting_steps);
    rfs_list_init(&sound.waiting_steps);
    ck_assert_int_eq(
        rfs_workqueue_create(test_loop, "test", RFS_STEPS_A_DEVICE + 1, &verbs.workqueue), 0);
    for (size_t i = 0; i <= HUNG_LINKS; i++) {
        endpoints[i] =
            (struct rfs_endpoint){ .verbs = &verbs, .domain = i < HUNG_LINKS ? &hung : &sound };
        rfs_endpoint_run(&endpoints[i], i < HUNG_LINKS ? wait_for_the_card : succeed, count_done);
    }
    TURN_UNTIL(done_count == 1);

    for (size_t i = 0; i < HUNG_LINKS; i++)
        sem_post(&answers);
    TURN_UNTIL(done_count == HUNG_LINKS + 1);
    ck_assert_uint_eq(hung.step_count, 0);
    rfs_workqueue_destroy(verbs.workqueue);
}

RFS_TESTS(verbs_endpoint)
{
    tcase_add_checked_fixture(tests, scratch_set_up, scratch_tear_down);
    tcase_add_test(tests, a_card_that_hangs_leaves_threads_for_another);
}
