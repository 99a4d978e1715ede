#include "common/event/timer_queue.h"
#include "tests/unit/suites.h"

enum { TIMERS = 200, STEPS = 20000 };

static struct rfs_timer_queue queue;
static struct entry {
    struct rfs_timer timer;
    uint64_t serial; /* 0 while it is stopped */
} entries[TIMERS];

static struct entry *first_by_search(void)
{
    struct entry *first = NULL;

    for (struct entry *entry = entries; entry < entries + TIMERS; entry++) {
        if (entry->serial &&
            (!first || entry->timer.due_us < first->timer.due_us ||
             (entry->timer.due_us == first->timer.due_us && entry->serial < first->serial)))
            first = entry;
    }
    return first;
}

static void pop_all_due(uint64_t now_us)
{
    struct entry *first;

    while ((first = first_by_search()) && first->timer.due_us <= now_us) {
        ck_assert(rfs_timer_queue_earliest_us(&queue) <= first->timer.due_us);
        ck_assert(rfs_timer_queue_pop(&queue, now_us) == &first->timer);
        first->serial = 0;
    }
    ck_assert(!rfs_timer_queue_pop(&queue, now_us));
    ck_assert(rfs_timer_queue_earliest_us(&queue) > now_us);
    ck_assert(first ? rfs_timer_queue_earliest_us(&queue) <= first->timer.due_us
                    : rfs_timer_queue_earliest_us(&queue) == RFS_NEVER);
}

START_TEST(timers_come_by_time_and_equal_ones_in_the_order_of_adding)
{
    uint64_t random = 1;
    uint64_t now_us = RFS_SECOND;

    rfs_timer_queue_init(&queue);
    for (uint64_t step = 1; step <= STEPS; step++) {
        struct entry *entry = &entries[rfs_random(&random) % TIMERS];
        uint64_t scale = (uint64_t)1 << rfs_random(&random) % 24;

        rfs_timer_stop(&entry->timer);
        entry->serial = rfs_random(&random) % 4 ? step : 0;
        /* Some are in the past, and the rounding makes many equal. */
        entry->timer.due_us = (now_us - 100 + rfs_random(&random) % scale) / 50 * 50;
        if (entry->serial)
            rfs_timer_queue_add(&queue, &entry->timer);
        if (step % 16)
            continue;
        now_us += rfs_random(&random) % (scale / 64 + 1);
        pop_all_due(now_us);
    }
    pop_all_due(RFS_NEVER - 1);
}

RFS_TESTS(timer_queue)
{
    tcase_add_test(tests, timers_come_by_time_and_equal_ones_in_the_order_of_adding);
}
