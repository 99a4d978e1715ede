/* Shows how far a copy has come, on standard error. */
#ifndef RFS_TOOLS_CTL_COPY_PROGRESS_H
#define RFS_TOOLS_CTL_COPY_PROGRESS_H

#include "common/basics.h"

struct rfs_copy_progress {
    bool logs;  /* a line now and then */
    bool draws; /* a bar, on a terminal */
    uint64_t bytes;
    uint64_t done_bytes;
    uint64_t resumed_bytes;
    uint64_t fetched_bytes;
    uint64_t started_us;
    uint64_t shown_us;
};

/* Call it as often as convenient: it limits how often it prints. */
void rfs_copy_progress_show(struct rfs_copy_progress *progress);
/* Erases the bar. */
void rfs_copy_progress_clear(const struct rfs_copy_progress *progress);

#endif
