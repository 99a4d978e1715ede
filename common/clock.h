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

static inline bool rfs_same_time(const struct timespec *a, const struct timespec *b)
{
    return a->tv_sec == b->tv_sec && a->tv_nsec == b->tv_nsec;
}

#endif
