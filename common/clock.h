/* Time, in microseconds. */
#ifndef RFS_COMMON_CLOCK_H
#define RFS_COMMON_CLOCK_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define RFS_MILLISECOND ((uint64_t)1000)
#define RFS_SECOND (1000 * RFS_MILLISECOND)
#define RFS_NEVER UINT64_MAX

/* A clock that never goes back and is never zero. */
uint64_t rfs_now_us(void);

/* The next multiple of the period. Timers that repeat at such times fall due together, so that a
 * process which waits for hundreds of servers wakes once for all. */
static inline uint64_t rfs_next_tick_us(uint64_t after_us, uint64_t period_us)
{
    return (after_us / period_us + 1) * period_us;
}

static inline bool rfs_same_time(const struct timespec *a, const struct timespec *b)
{
    return a->tv_sec == b->tv_sec && a->tv_nsec == b->tv_nsec;
}

static inline struct timespec rfs_timespec_of(uint64_t time_us)
{
    return (struct timespec){ .tv_sec = (time_t)(time_us / RFS_SECOND),
                              .tv_nsec = (long)(time_us % RFS_SECOND * 1000) };
}

/* A deadline on one of the system's clocks, for a call that waits. */
static inline struct timespec rfs_timespec_after(clockid_t clock, uint64_t duration_us)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return rfs_timespec_of((uint64_t)now.tv_sec * RFS_SECOND + (uint64_t)now.tv_nsec / 1000 +
                           duration_us);
}

#endif
