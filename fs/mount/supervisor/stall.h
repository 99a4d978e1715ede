/* Judges a worker that has stopped answering, from samples of its threads. It does no I/O. */
#ifndef RFS_FS_MOUNT_SUPERVISOR_STALL_H
#define RFS_FS_MOUNT_SUPERVISOR_STALL_H

#include "fs/mount/handover/worker_process.h"

/* The time that each sample stands for. Samples are counted, and no clock is read, so a pause of
 * the supervisor and its worker together is not held against the worker. */
#define RFS_STALL_SAMPLE_US (100 * RFS_MILLISECOND)

enum rfs_stall_verdict {
    RFS_STALL_BUSY, /* as far as is known */
    RFS_STALL_STOPPED,
    RFS_STALL_BLOCKED,
    RFS_STALL_SPINNING,
};

/* Zero it whenever the worker answers. */
struct rfs_stall {
    bool sampled;
    struct rfs_worker_sample last;
    uint64_t stopped_us;
    uint64_t blocked_us;
    uint64_t processor_us;
};

/* `log_bytes` is the size of the state log, since restoring or rewriting that takes time. */
enum rfs_stall_verdict rfs_stall_judge(struct rfs_stall *stall,
                                       const struct rfs_worker_sample *sample, uint64_t log_bytes);

#endif
