#include "common/clock.h"

#include <time.h>

uint64_t rfs_now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * RFS_SECOND + (uint64_t)now.tv_nsec / 1000;
}
