/* Time, in microseconds. */
#ifndef RFS_COMMON_CLOCK_H
#define RFS_COMMON_CLOCK_H

#include <stdint.h>

#define RFS_MILLISECOND ((uint64_t)1000)
#define RFS_SECOND (1000 * RFS_MILLISECOND)
#define RFS_NEVER UINT64_MAX

/* A clock that never goes back and is never zero. */
uint64_t rfs_now_us(void);

#endif
