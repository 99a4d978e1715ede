/* Runs jobs that mostly wait, for a server or a disk, on a few threads. */
#ifndef RFS_TOOLS_CTL_COMPARE_PARALLEL_H
#define RFS_TOOLS_CTL_COMPARE_PARALLEL_H

#include "common/error.h"

typedef int rfs_parallel_job(void *context, size_t index, struct rfs_error *error);

/* Runs `job` for each index below `count`, and returns when none is running. After a failure no
 * more are started, and `error` is the first one's. */
int rfs_parallel_run(size_t count, rfs_parallel_job *job, void *context, struct rfs_error *error);

#endif
