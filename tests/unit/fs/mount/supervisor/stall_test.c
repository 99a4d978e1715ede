#include "fs/mount/supervisor/stall.h"
#include "tests/unit/suites.h"

#define HOUR_US (3600 * RFS_SECOND)

/* A worker that looks the same in every sample, but for its counters. */
static const struct {
    struct rfs_worker_sample looks;
    uint64_t processor_us_each; /* sample */
    uint64_t fault_every_us;
    uint64_t log_bytes;
    enum rfs_stall_verdict verdict;
    uint64_t after_ms;
} workers[] = {
    { { .stopped = true }, .verdict = RFS_STALL_STOPPED, .after_ms = 400 },
    /* Frozen under cgroup v1. */
    { { .stopped = true, .uninterruptible = true }, .verdict = RFS_STALL_STOPPED, .after_ms = 400 },
    /* Deadlocked, and waiting for a disk. */
    { { 0 }, .verdict = RFS_STALL_BLOCKED, .after_ms = 2000 },
    { { .uninterruptible = true }, .verdict = RFS_STALL_BLOCKED, .after_ms = 5000 },
    /* Spinning, with a whole processor and with a tenth. */
    { { .runnable = true }, 100000, .verdict = RFS_STALL_SPINNING, .after_ms = 10100 },
    { { .runnable = true }, 10000, .verdict = RFS_STALL_SPINNING, .after_ms = 100100 },
    /* With a large state log to rewrite. */
    { { .runnable = true }, 100000, 0, 200000000, RFS_STALL_SPINNING, 60100 },
    /* At work under strace. */
    { { .stopped = true }, 10000, RFS_SECOND, .verdict = RFS_STALL_SPINNING, .after_ms = 100100 },
    /* Starved, and swapping. */
    { { .runnable = true }, .verdict = RFS_STALL_BUSY },
    { { .uninterruptible = true }, 0, 3 * RFS_SECOND, .verdict = RFS_STALL_BUSY },
};

START_TEST(worker_is_judged_by_its_threads)
{
    struct rfs_worker_sample sample = workers[_i].looks;
    enum rfs_stall_verdict verdict = RFS_STALL_BUSY;
    struct rfs_stall stall = { 0 };
    uint64_t passed_us = 0;

    /* What it used before it fell silent does not count. */
    sample.processor_us = HOUR_US;
    while (verdict == RFS_STALL_BUSY && passed_us < HOUR_US) {
        passed_us += RFS_STALL_SAMPLE_US;
        sample.processor_us += workers[_i].processor_us_each;
        sample.faults += workers[_i].fault_every_us && passed_us % workers[_i].fault_every_us == 0;
        verdict = rfs_stall_judge(&stall, &sample, workers[_i].log_bytes);
    }
    ck_assert_int_eq(verdict, workers[_i].verdict);
    if (verdict != RFS_STALL_BUSY)
        ck_assert_uint_eq(passed_us / RFS_MILLISECOND, workers[_i].after_ms);
}
END_TEST

START_TEST(thread_that_goes_or_comes_is_no_sign_of_spinning)
{
    struct rfs_worker_sample sample = { .runnable = true, .processor_us = HOUR_US };
    struct rfs_stall stall = { 0 };

    rfs_stall_judge(&stall, &sample, 0);
    sample.processor_us = 0;
    ck_assert_int_eq(rfs_stall_judge(&stall, &sample, 0), RFS_STALL_BUSY);
    sample.processor_us = HOUR_US;
    ck_assert_int_eq(rfs_stall_judge(&stall, &sample, 0), RFS_STALL_BUSY);
}
END_TEST

RFS_TESTS(stall)
{
    tcase_add_loop_test(tests, worker_is_judged_by_its_threads, 0, RFS_COUNT_OF(workers));
    tcase_add_test(tests, thread_that_goes_or_comes_is_no_sign_of_spinning);
}
